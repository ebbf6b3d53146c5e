#include "models/job/vllm_installed.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/installation.hpp"
#include "base/units.hpp"
#include "models/job/engine_choice.hpp"
#include "models/runtimes/cost.hpp"
#include "models/runtimes/vllm_start.hpp"
#include "profile/finalise.hpp"
#include "profile/names.hpp"

namespace memprof {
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

Run start_installed_vllm(const Target::Context& context, const VllmModel& model, const Gpu& gpu,
                         const Workload& workload) {
  if (!vllm_loads_as(*context.plan.spec(), workload.dtype)) {
    throw InputError(
        fmt::format("vLLM cannot load this checkpoint in {}; name one that is stored so",
                    name_of(workload.dtype)));
  }
  const TemporaryFolder folder;
  write_file(folder.path() / "config.json", std::get<ModelSource>(context.plan.model).config);
  const std::string wanted = workload.options.runtime_version.value_or(any_version);
  std::vector<std::string> command = {"env",
                                      "TMPDIR=" + folder.path().string(),
                                      installation_root() / "bin" / "memprof",
                                      "exec",
                                      "--gpu=" + gpu.key,
                                      fmt::format("--gpu-memory={}B", gpu.capacity_bytes),
                                      fmt::format("--gpu-count={}", workload.options.tp),
                                      "--output=" + (folder.path() / "profile.json").string(),
                                      "--allow-writes=" + (folder.path() / "answer.json").string(),
                                      "--",
                                      python_of(context.request.python),
                                      private_folder() / "exec" / "memprof_vllm.py",
                                      folder.path(),
                                      wanted == any_version ? "" : wanted};
  std::ranges::copy(vllm_flags(model, workload), std::back_inserter(command));
  const std::string ending = run_to_its_end(command, context.should_stop);
  if (!is_file(folder.path() / "answer.json"))
    throw InputError("the installed vLLM gave no answer: " + ending);
  const Json answer = parse_json(read_text(folder.path() / "answer.json", mib));
  if (answer.contains("refusal")) throw InputError(answer["refusal"]);

  Run run = tightest_run(folder.path() / "profile.json");
  run.device.index.reset();
  run.engine = {.name = "vllm", .version = answer.at("version")};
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
      std::llround(answer.at("users").get<double>() * real(workload.context));
  add_unanswered_reads_warning(run);
  return run;
}

}  // namespace memprof
