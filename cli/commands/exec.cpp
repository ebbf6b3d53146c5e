// memprof exec
#include <unistd.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/profile_file.hpp"
#include "exec/launch.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

namespace fs = std::filesystem;

/// The script's name for an interpreter, or else the program's.
std::string default_label(const std::vector<std::string>& program) {
  const auto script =
      std::ranges::find_if(program, [](const std::string& word) { return word.ends_with(".py"); });
  return fs::path(script != program.end() ? *script : program[0]).filename();
}

}  // namespace

int exec_command(const ExecFlags& flags) {
  flags.output.format();
  if (flags.program.empty())
    throw InputError(
        "exec needs a program after --, as in: memprof exec --gpu t4 -- python infer.py");
  ProfileFile file(flags.profile_path);
  for (const std::string& word : flags.program) {
    if (std::error_code error; fs::equivalent(word, file.path(), error)) {
      throw InputError("the profile would overwrite " + in_quotes(word) +
                       ", which the command names; choose another -o");
    }
  }
  const std::vector<DeviceChoice> devices =
      choose_devices(flags.gpu ? split_at(*flags.gpu, ',') : std::vector<std::string>(),
                     flags.gpu_memory ? std::optional(parse_size(*flags.gpu_memory, "--gpu-memory"))
                                      : std::nullopt,
                     flags.device.value_or(""));
  const exec::Outcome outcome =
      exec::profile_program({.command = flags.program,
                             .label = flags.label.value_or(default_label(flags.program)),
                             .devices = devices,
                             .split = !flags.no_split});
  const render::NamedProfile named{.name = file.path().string(), .profile = outcome.profile};
  write_all(STDERR_FILENO, "\n" + present({&named, 1}, flags.output, STDERR_FILENO));
  file.save(named.profile);
  notice(file.saved_notice());
  return exec::pass_on(outcome.exit);
}

}  // namespace memprof::cli
