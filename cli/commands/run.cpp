// memprof run
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands/profile_file.hpp"
#include "cli/commands/request.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/console/progress.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

Profile run_job(const Request& request, ProfileFile& file) {
  ProgressLine line;
  const auto show = [&](const Progress& p) {
    line.show(
        static_cast<double>(p.finished_runs) / static_cast<double>(p.total_runs),
        fmt::format("[{}/{}] {}", std::min(p.finished_runs + 1, p.total_runs), p.total_runs, p.run),
        p.step);
  };
  return profile_model(request, {.on_progress = show,
                                 .on_update = [&](const Profile& draft) { file.save_draft(draft); },
                                 .should_stop = interrupted,
                                 .on_notice =
                                     [&](const std::string& text) {
                                       line.clear();
                                       notice(text);
                                     }});
}

void refuse_overwriting_input(const RunFlags& flags, const ProfileFile& file) {
  const std::filesystem::path model = flags.request.model;
  for (const auto& input :
       {model, model / "config.json", std::filesystem::path(flags.request.tokens.value_or(""))}) {
    if (std::error_code error; std::filesystem::equivalent(input, file.path(), error)) {
      throw InputError(fmt::format("the profile would overwrite the input {}; choose another -o",
                                   input.string()));
    }
  }
}

Request read_request(const RunFlags& flags, ProfileFile& file) {
  Request request = make_request(flags.request);
  request.advice = !flags.no_advice;
  request.use_spare_cores = !flags.jobs;
  if (flags.jobs) request.jobs = parse_count(*flags.jobs, "--jobs");
  if (flags.launcher) {
    request.launcher = split_words(*flags.launcher, "--launcher");
    if (request.launcher.empty()) throw InputError("--launcher is empty");
  }
  if (flags.resume) request.resume = file.resume();
  return request;
}

/// The command that answers the question which usually follows.
std::string next_step(const RunFlags& flags, const Profile& profile) {
  const Run& run = profile.runs.back();
  if (!run.workload || !run.device.gpu || !run.engine || run.engine->name != "builtin") return "";
  const RequestFlags& asked = flags.request;
  std::string text = "How many users fit? memprof fit";
  const auto add = [&](const char* flag, const Flag& value) {
    if (value) text += fmt::format(" --{} {}", flag, shell_word(*value));
  };
  add("model", asked.model);
  add("revision", asked.revision);
  add("gpu", asked.gpu ? asked.gpu : run.device.gpu);
  add("gpu-memory", asked.gpu_memory);
  add("dtype", asked.dtype);
  add("context", format_count(run.workload->context));
  add("new-tokens", asked.new_tokens);
  const RunnerOptions& options = run.workload->options;
  if (options.tp > 1) add("tp", std::to_string(options.tp));
  if (options.kv_dtype != KvDtype::model) add("kv-dtype", "fp8");
  return text + " --runtime vllm";
}

}  // namespace

int run_command(const RunFlags& flags) {
  flags.output.format();
  ProfileFile file(flags.profile_path, flags.resume);
  refuse_overwriting_input(flags, file);
  const Request request = read_request(flags, file);

  catch_interrupts();
  const Profile profile = run_job(request, file);
  if (profile.runs.empty()) {
    notice("Stopped before any run had finished; nothing was saved.");
    return exit_run_failed;
  }

  bool failed = std::ranges::count(profile.runs, Status::failed, &Run::status) > 0 ||
                profile.missing_runs > 0;
  std::string outcome;
  try {
    file.save(profile);
    outcome = file.saved_notice();
  } catch (const RunError& error) {
    outcome = fmt::format("memprof: {}", error.what());
    failed = true;
  }
  const render::NamedProfile named{.name = file.path().string(), .profile = profile};
  print(present({&named, 1}, flags.output, STDOUT_FILENO));
  if (failed && !interrupted() && flags.launcher)
    notice("--resume makes the runs that failed or are missing.");
  if (const std::string hint = next_step(flags, profile); !failed && !hint.empty()) notice(hint);
  notice(outcome);
  return failed ? exit_run_failed : 0;
}

}  // namespace memprof::cli
