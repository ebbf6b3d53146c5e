// Starts the user's own vLLM or SGLang above virtual cards.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/os/installation.hpp"
#include "base/regex.hpp"
#include "base/units.hpp"
#include "models/runtimes/pooled/remembered.hpp"
#include "profile/finalise.hpp"
#include "profile/names.hpp"

namespace memprof::pooled {
namespace {

namespace fs = std::filesystem;

/// Both engines serve through Uvicorn, which says so.
constexpr const char* ready_line = "Application startup complete";
constexpr const char* draft_mark = "@DRAFT@";
constexpr std::size_t longest_error = 600;

Json model_order(const ModelSource& source, const std::string& path) {
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  const fs::path folder = is_file(whole) ? whole.parent_path() : whole;
  return {{"config", source.config}, {"folder", fs::is_directory(folder, error) ? folder : ""}};
}

/// What memprof_server.py reads.
Json order_for(const Model& model, const Deployment& deployment) {
  const RuntimeModule& runtime = runtime_of(deployment.options);
  const std::string wanted = deployment.options.runtime_version.value_or(any_version);
  const std::string_view text_only = runtime.text_only_setting;
  // Here every card is in one machine.
  RunnerOptions options = deployment.options;
  for (const char* key : {"nnodes", "data-parallel-size-local"}) options.settings.erase(key);
  Words arguments = runtime.flags().write_flags({.options = options});
  Json order = {{"package", runtime.keys[0]},
                {"name", runtime.name},
                {"version", wanted == any_version ? "" : wanted},
                {"text_only_flag", text_only.empty() ? "" : fmt::format("--{}", text_only)},
                {"model", model_order(model.source, model.request.model)}};
  if (model.draft) {
    order["draft"] = model_order(*model.draft, "");
    order["draft_mark"] = draft_mark;
    const std::string name = runtime.draft_of(deployment.options);
    for (std::string& word : arguments) {
      if (word == name) word = draft_mark;
      if (const std::size_t at = word.find('"' + name + '"'); at != std::string::npos)
        word.replace(at + 1, name.size(), draft_mark);
    }
  }
  order["arguments"] = arguments;
  return order;
}

/// Returns how the process ended.
std::string run_until_ready(const Words& command, const fs::path& folder,
                            const std::function<bool()>& should_stop) {
  write_file(folder / "server.log", "");
  Process process(command, Process::Ending::graceful);
  while (!process.ended()) {
    if (should_stop && should_stop()) throw Stopped();
    process.read_line(std::chrono::milliseconds(250));
    if (!is_file(folder / "healthy") &&
        read_bytes(folder / "server.log", gib).find(ready_line) != std::string::npos)
      write_file(folder / "healthy", "");
  }
  return process.finish();
}

/// The first exception that is no warning, since the later ones only say that a process died.
std::string error_in(const std::string& log) {
  static const std::regex exception(
      R"((?:^|[\] .])(\w*(?:Error|Exception|OutOfResources))(: .+|$))");
  const std::vector<std::string> lines = split_at(log, '\n');
  for (std::size_t i = 0; i < lines.size(); ++i) {
    std::string line = lines[i].substr(0, longest_error);
    // Pydantic gives the cause below.
    if (line.find("validation error for") != std::string::npos && i + 1 < lines.size())
      line += ":" + lines[i + 1].substr(0, longest_error);
    std::smatch found;
    if (line.find("WARNING") == std::string::npos && line.find(" INFO ") == std::string::npos &&
        std::regex_search(line, found, exception)) {
      const std::string text = found.length(2) > 0 ? found.str(2).substr(2) : found.str(1);
      return text.substr(0, text.find_last_not_of(". ") + 1);
    }
  }
  return "";
}

Run tightest_run(const fs::path& file) {
  const std::vector<Run> runs = Profile::from_json(read_text(file, gib)).runs;
  const auto found = std::ranges::min_element(runs, {}, [](const Run& run) {
    return std::pair(!fills_card(run), run.memory.headroom_bytes.value_or(INT64_MAX));
  });
  if (found == runs.end()) throw RunError("the engine left no figures");
  Run run{.device = found->device,
          .memory = found->memory,
          .unanswered_reads = found->unanswered_reads,
          .unavailable = found->unavailable};
  run.stacks = found->stacks;
  if (const Finding* other = find_finding(*found, "other_kernels")) add_finding(run, *other);
  return run;
}

/// For whoever wants to know more than the report says.
std::string keep_log(const std::string& log, const Json& order, const Gpu& gpu) {
  const fs::path cache = kernel_cache("");
  if (cache.empty()) return "";
  const fs::path file = cache / (digest_of(order.dump() + gpu.key) + ".log");
  write_file(file, log);
  return "The engine's log is " + file.string() + ".";
}

}  // namespace

Run start_installed(const Model& model, const Deployment& deployment, const Gpu& gpu,
                    const Workload& workload, const std::function<bool()>& should_stop) {
  const RuntimeModule& runtime = runtime_of(workload.options);
  if (!loads_as(model.source.spec, workload.dtype)) {
    throw InputError(fmt::format("{} cannot load this checkpoint in {}; name one that is stored so",
                                 runtime.name, name_of(workload.dtype)));
  }
  const TemporaryFolder own;
  const fs::path& folder = own.path();
  const Json order = order_for(model, deployment);
  write_file(folder / "order.json", order.dump());
  const std::string ending = run_until_ready(
      {"env", "TMPDIR=" + folder.string(), own_worker_path(), gpu.key,
       std::to_string(gpu.capacity_bytes), std::to_string(workload.options.gpus()), folder,
       python_of(model.request.python), private_folder() / "exec" / "memprof_server.py", folder},
      folder, should_stop);
  if (!is_file(folder / "answer.json") || !is_file(folder / "profile.json"))
    throw InputError(fmt::format("the installed {} gave no answer: {}", runtime.name, ending));
  const Json answer = parse_json(read_text(folder / "answer.json", mib));
  if (answer.contains("refusal")) {
    const auto& unsupported = model.source.unsupported;
    throw InputError((unsupported && model.source.spec.layers.empty()
                          ? fmt::format("only your own {} can size this model, since {}; and ",
                                        runtime.name, unsupported->cause())
                          : "") +
                     answer["refusal"].get<std::string>());
  }

  Run run = tightest_run(folder / "profile.json");
  run.device.index.reset();
  run.device.gpu = gpu.key;
  run.engine = {.name = runtime.keys[0], .version = answer.at("version"), .fills_card = true};
  run.workload = workload;
  run.workload->options.runtime_version = run.engine->version;
  const std::string log = read_bytes(folder / "server.log", gib);
  if (const std::string note = keep_log(log, order, gpu); !note.empty()) run.notes.push_back(note);
  if (!is_file(folder / "healthy") || !run.memory.kv_pool_tokens) {
    static const std::regex for_memory(
        "out of memory|KV cache|cache blocks|Free memory|enough (GPU )?memory|mem.fraction",
        std::regex::icase);
    const std::string error = error_in(log);
    run.status = std::regex_search(error, for_memory) ? Status::out_of_memory : Status::failed;
    run.error = fmt::format("{} did not start: {}", runtime.name, error.empty() ? ending : error);
    run.stacks.reset();
    forget_memory(run, fmt::format("{} did not start", runtime.name));
    return run;
  }
  if (answer.contains("lacks_processor")) {
    warn(run, "vision_pass",
         "It was started for text alone, since the model's processor is not beside its config. To "
         "take images it needs more, and that can be gigabytes.");
  }
  add_unanswered_reads_warning(run);
  if (model.source.spec.layers.empty() && run.findings.empty()) remember(model, gpu, run, log);
  return run;
}

}  // namespace memprof::pooled
