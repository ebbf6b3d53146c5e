#include "exec/child.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

namespace memprof::exec {
namespace {

using namespace std::chrono_literals;

/// A server's workers outlive it by a moment, in which they save their figures.
constexpr auto time_to_end = 20s;

bool interrupted = false;

/// Sends a signal, or 0 for none, once to each child, and waits for all to end. The program's
/// orphans become our children too. Returns whether none is left.
bool wait_for_children(int number, std::set<pid_t> told = {}) {
  const auto deadline = std::chrono::steady_clock::now() + time_to_end;
  while (waitpid(-1, nullptr, WNOHANG) >= 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::ifstream list("/proc/thread-self/children");
    for (pid_t child = 0; list >> child;) {
      if (told.insert(child).second) kill(child, number);
    }
    std::this_thread::sleep_for(20ms);
  }
  return true;
}

}  // namespace

std::optional<Exit> run_in_foreground(const std::vector<std::string>& command,
                                      const std::function<bool()>& has_done_enough) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM})
    sigaddset(&awaited, number);
  std::signal(SIGCHLD, SIG_DFL);
  // From the first run on they stay blocked, so that a second Ctrl-C does not cost the profile.
  static const sigset_t before = [&] {
    sigset_t mask;
    sigprocmask(SIG_BLOCK, &awaited, &mask);
    return mask;
  }();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t pid = spawn(command, SIGKILL, [&] { sigprocmask(SIG_SETMASK, &before, nullptr); });
  int status = 0;
  for (pid_t ended = 0; ended != pid; ended = waitpid(-1, &status, WNOHANG)) {
    if (ended > 0) continue;
    siginfo_t info{};
    const timespec pause{.tv_sec = 0, .tv_nsec = 250'000'000};
    const int number = sigtimedwait(&awaited, &info, has_done_enough ? &pause : nullptr);
    // What the terminal sends, as on Ctrl-C, has reached the program too.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) kill(pid, number);
    interrupted = interrupted || number == SIGINT || number == SIGTERM;
    if (number < 0 && has_done_enough && has_done_enough()) {
      kill(pid, SIGTERM);
      if (!wait_for_children(SIGTERM, {pid})) wait_for_children(SIGKILL);
      return std::nullopt;
    }
  }
  if (interrupted) wait_for_children(0);
  return Exit::of(status);
}

bool was_interrupted() { return interrupted; }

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
