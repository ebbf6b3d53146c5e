#include "exec/child.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>

namespace memprof::exec {

Exit run_in_foreground(const std::vector<std::string>& command) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    sigaddset(&awaited, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  const pid_t pid = spawn(command, SIGKILL, [&] { sigprocmask(SIG_SETMASK, &before, nullptr); });
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int number = sigwaitinfo(&awaited, &info);
    // What the terminal sends, as on Ctrl-C, has reached the program too.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) kill(pid, number);
  }
  // The signals stay blocked, so that a second Ctrl-C does not cost the profile.
  return Exit::of(status);
}

int pass_on(const Exit& ending) {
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
