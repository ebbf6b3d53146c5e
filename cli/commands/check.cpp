// memprof check
#include <unistd.h>

#include "cli/commands/commands.hpp"
#include "cli/commands/profile_file.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/request/manifest.hpp"
#include "models/questions/largest.hpp"
#include "profile/findings.hpp"
#include "profile/source.hpp"

namespace memprof::cli {

int check_command(const CheckFlags& flags) {
  flags.output.format();
  RequestFlags asked = flags.request;
  if (asked.command.has_value() == flags.file.has_value())
    throw InputError(
        "check takes a file, or a command after --, as in: memprof check --gpu l4 -- vllm serve "
        "Qwen/Qwen3-8B");
  if (flags.file) asked.command = read_manifest(*flags.file, flags.service);
  std::optional<ProfileFile> file;
  if (flags.profile_path) {
    file.emplace(flags.profile_path);
    const std::string model = asked["--model"].value_or("");
    file->refuse_overwriting({flags.file.value_or(""), model, model + "/config.json"});
    for (const std::string& word : asked.command->invocation.arguments) {
      const std::string path = word.substr(word.find('=') + 1);
      file->refuse_overwriting({path, path + "/config.json"});
    }
  }
  Request request = make_request(asked);
  if (!has_machine(request))
    throw InputError("--gpu is required: the card that it will run on (memprof list gpus)");
  if (const Flag users = asked["--users"]) request.batches = {parse_count(*users, "--users")};
  catch_interrupts();
  render::NamedProfile named{.name = flags.profile_path.value_or(""),
                             .profile = profile_model(request, {.should_stop = interrupted})};
  if (file) named.profile.source = source_from_git();
  const std::vector<Run>& runs = named.profile.runs;
  print(present({&named, 1}, flags.output, STDOUT_FILENO));
  if (file && !runs.empty()) {
    file->save(named.profile);
    notice(file->saved_notice());
  }
  if (named.profile.missing_runs > 0 || std::ranges::count(runs, Status::failed, &Run::status) > 0)
    return exit_run_failed;
  return std::ranges::count(runs, Verdict::fits, verdict_of) == std::ssize(runs) ? 0
                                                                                 : exit_gate_failed;
}

}  // namespace memprof::cli
