#include "base/os/spawn.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {

Exit Exit::of(int wait_status) {
  return WIFSIGNALED(wait_status) ? Exit{.signal = WTERMSIG(wait_status)}
                                  : Exit{.status = WEXITSTATUS(wait_status)};
}

std::string Exit::describe() const {
  return signal != 0 ? fmt::format("was killed by signal {} ({})", signal, strsignal(signal))
                     : fmt::format("exited with status {}", status);
}

pid_t spawn(const std::vector<std::string>& command, int death_signal,
            const std::function<void()>& prepare) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  // The pipe closes when the program starts, and else carries the reason.
  std::array<int, 2> ends = {-1, -1};
  const pid_t parent = getpid();
  const pid_t pid = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  int error = pid < 0 ? errno : 0;
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, death_signal);
    if (getppid() != parent) _exit(1);
    prepare();
    execvp(arguments[0], arguments.data());
    error = errno;
    write_all(ends[1], {reinterpret_cast<const char*>(&error), sizeof error});
    _exit(1);
  }
  const Descriptor reasons(ends[0]);
  close(ends[1]);
  if (pid > 0) TEMP_FAILURE_RETRY(read(reasons.get(), &error, sizeof error));
  if (error == 0) return pid;
  if (pid > 0) TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
  // Only a shell takes NAME=VALUE for a setting, and the value may be a secret.
  if (const std::size_t equals = command[0].find('='); equals < command[0].find('/')) {
    throw RunError(fmt::format("cannot run {}, which is no program; put `env` before it",
                               in_quotes(command[0].substr(0, equals) + "=...")));
  }
  throw RunError(fmt::format("cannot run {}: {}", in_quotes(command[0]), std::strerror(error)));
}

}  // namespace memprof
