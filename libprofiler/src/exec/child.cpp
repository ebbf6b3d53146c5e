#include "exec/child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::exec {

std::string Ending::describe() const {
  return signal != 0 ? fmt::format("was ended by signal {} ({})", signal, strsignal(signal))
                     : fmt::format("exited with status {}", status);
}

Ending run_in_foreground(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    sigaddset(&awaited, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  std::array<int, 2> ends{};
  const pid_t pid = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (pid < 0) throw RunError(fmt::format("cannot start the program: {}", std::strerror(errno)));
  int error = 0;
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    execvp(arguments[0], arguments.data());
    error = errno;
    write_all(ends[1], {reinterpret_cast<const char*>(&error), sizeof error});
    _exit(1);
  }
  close(ends[1]);
  const bool started = read(Descriptor(ends[0]).get(), &error, sizeof error) <= 0;

  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int number = sigwaitinfo(&awaited, &info);
    // What the terminal sends, as on Ctrl-C, has reached the program too.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) kill(pid, number);
  }
  if (!started)
    throw InputError(fmt::format("cannot run {}: {}", in_quotes(command[0]), std::strerror(error)));
  // The signals stay blocked, so that a second Ctrl-C does not cost the profile.
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)}
                             : Ending{.status = WEXITSTATUS(status)};
}

int pass_on(const Ending& ending) {
  if (ending.signal == 0) return ending.status;
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, ending.signal);
  std::signal(ending.signal, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &one, nullptr);
  std::raise(ending.signal);
  return 128 + ending.signal;
}

}  // namespace memprof::exec
