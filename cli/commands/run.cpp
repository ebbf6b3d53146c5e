// memprof run
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands/profile_file.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/console/progress.hpp"
#include "cli/request/request.hpp"
#include "profile/runs.hpp"

#include "profile/source.hpp"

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
  if (!run.workload || !run.device.gpu || !run.engine || run.engine->name != builtin_engine)
    return "";
  const RequestFlags& asked = flags.request;
  std::string text = "How many users fit? memprof fit";
  const auto add = [&](const char* flag, const Flag& value) {
    if (value) text += fmt::format(" {} {}", flag, shell_word(*value));
  };
  add("--model", asked["--model"]);
  add("--revision", asked["--revision"]);
  add("--gpu", asked["--gpu"] ? asked["--gpu"] : run.device.gpu);
  for (const char* flag : {"--gpu-memory", "--dtype"}) add(flag, asked[flag]);
  add("--context", format_count(run.workload->context));
  add("--new-tokens", asked["--new-tokens"]);
  const RunnerOptions& options = run.workload->options;
  if (options.tp > 1) add("--tp", std::to_string(options.tp));
  if (options.kv_dtype != KvDtype::model) add("--kv-dtype", "fp8");
  return text + " --runtime " + rented_runtime().keys[0];
}

}  // namespace

int run_command(const RunFlags& flags) {
  flags.output.format(formats_without_stacks);
  ProfileFile file(flags.profile_path, flags.resume);
  const std::string model = flags.request["--model"].value_or("");
  file.refuse_overwriting({model, model + "/config.json", flags.request["--tokens"].value_or("")});
  const Request request = read_request(flags, file);

  catch_interrupts();
  Profile profile = run_job(request, file);
  profile.source = source_from_git();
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
