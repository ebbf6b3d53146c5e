// Starts the user's own vLLM above virtual cards.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/os/installation.hpp"
#include "base/units.hpp"
#include "models/runtimes/vllm/model.hpp"
#include "profile/finalise.hpp"
#include "profile/names.hpp"

namespace memprof::vllm {
namespace {

/// Returns how the process ended.
std::string run_to_its_end(const std::vector<std::string>& command,
                           const std::function<bool()>& should_stop) {
  Process process(command, Process::Ending::graceful);
  while (!process.ended()) {
    if (should_stop && should_stop()) throw Stopped();
    process.read_line(std::chrono::milliseconds(100));
  }
  return process.finish();
}

Run tightest_run(const std::filesystem::path& file) {
  const std::vector<Run> runs = Profile::from_json(read_text(file, gib)).runs;
  const auto found = std::ranges::min_element(
      runs, {}, [](const Run& run) { return run.memory.headroom_bytes.value_or(INT64_MAX); });
  if (found == runs.end()) throw RunError("vLLM left no figures");
  return {.device = found->device,
          .memory = found->memory,
          .unanswered_reads = found->unanswered_reads,
          .unavailable = found->unavailable};
}

}  // namespace

Run start_installed(const Model& model, const Deployment& deployment, const Gpu& gpu,
                    const Workload& workload, const std::function<bool()>& should_stop) {
  if (!loads_as(model.source.spec, workload.dtype)) {
    throw InputError(
        fmt::format("vLLM cannot load this checkpoint in {}; name one that is stored so",
                    name_of(workload.dtype)));
  }
  const TemporaryFolder folder;
  write_file(folder.path() / "config.json", model.source.config);
  const std::string wanted = workload.options.runtime_version.value_or(any_version);
  std::vector<std::string> command = {"env",
                                      "TMPDIR=" + folder.path().string(),
                                      own_worker_path(),
                                      gpu.key,
                                      std::to_string(gpu.capacity_bytes),
                                      std::to_string(workload.options.tp),
                                      folder.path(),
                                      python_of(model.request.python),
                                      private_folder() / "exec" / "memprof_vllm.py",
                                      folder.path(),
                                      wanted == any_version ? "" : wanted};
  std::ranges::copy(flag_table().write_flags({.options = deployment.options}),
                    std::back_inserter(command));
  const std::string ending = run_to_its_end(command, should_stop);
  if (!is_file(folder.path() / "answer.json"))
    throw InputError("the installed vLLM gave no answer: " + ending);
  const Json answer = parse_json(read_text(folder.path() / "answer.json", mib));
  if (answer.contains("refusal")) {
    const auto& unsupported = model.source.unsupported;
    throw InputError((unsupported ? "only your own vLLM can size this model, since " +
                                        unsupported->cause() + "; and "
                                  : "") +
                     answer["refusal"].get<std::string>());
  }

  Run run = tightest_run(folder.path() / "profile.json");
  run.device.index.reset();
  run.device.gpu = gpu.key;
  run.engine = {.name = "vllm", .version = answer.at("version"), .fills_card = true};
  run.workload = workload;
  run.workload->options.runtime_version = run.engine->version;
  if (answer.contains("error")) {
    run.status = answer.at("for_memory") ? Status::out_of_memory : Status::failed;
    run.error = "vLLM did not start: " + answer["error"].get<std::string>();
    forget_memory(run, "vLLM did not start");
    return run;
  }
  run.memory.kv_pool_bytes = run.memory.kv_cache_bytes;
  run.memory.kv_pool_tokens =
      std::llround(answer.at("users").get<double>() * real(max_model_len(workload)));
  add_unanswered_reads_warning(run);
  return run;
}

}  // namespace memprof::vllm
