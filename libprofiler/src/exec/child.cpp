#include "exec/child.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "exec/resident.hpp"

namespace memprof::exec {
namespace {

using namespace std::chrono_literals;

/// A server's workers outlive it by a moment, in which they save their figures.
constexpr auto time_to_end = 20s;
/// And helpers, such as Python's resource tracker, see that their program has gone.
constexpr auto time_to_notice = 1s;
constexpr timespec time_between_checks{.tv_sec = 0, .tv_nsec = 250'000'000};

/// SIGINT, SIGTERM or 0.
int interruption = 0;

/// The program's orphans become our children too.
std::set<pid_t> children() { return children_of(getpid()); }

/// A shell's background jobs ignore Ctrl-C, and a daemon does not get it.
bool heeds_ctrl_c(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  std::string word;
  std::uint64_t ignored = 0;
  while (status >> word && word != "SigIgn:") {
  }
  status >> std::hex >> ignored;
  return getpgid(process) == getpgrp() && (ignored >> (SIGINT - 1) & 1) == 0;
}

/// The program's processes. If an exception passes, they are killed.
class ProcessTree {
 public:
  ProcessTree(const std::vector<std::string>& command, sandbox::Sandbox* sandbox,
              const std::function<void()>& prepare)
      : sandbox_(sandbox),
        first_(sandbox ? sandbox->spawn(command, prepare) : spawn(command, SIGKILL, prepare)) {}
  ProcessTree(const ProcessTree&) = delete;
  ProcessTree& operator=(const ProcessTree&) = delete;
  ~ProcessTree() {  // NOLINT(bugprone-exception-escape)
    if (std::uncaught_exceptions() > 0) end(SIGKILL);
  }

  pid_t first() const { return first_; }

  /// Of the first process.
  std::optional<Exit> exit() {
    reap();
    return sandbox_ ? sandbox_->exit() : exit_;
  }

  /// Sends a signal, or 0 for none, once to each child as it becomes ours. Returns whether all
  /// ended in time.
  bool wait(int signal, std::chrono::seconds time) {
    const auto deadline = std::chrono::steady_clock::now() + time;
    std::set<pid_t> told;
    for (reap(); has_children(); reap()) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      for (const pid_t child : children()) {
        if (told.insert(child).second) kill(child, signal);
      }
      std::this_thread::sleep_for(5ms);
    }
    return true;
  }

  void end(int signal) {
    if (!wait(signal, time_to_end)) wait(SIGKILL, time_to_end);
  }

 private:
  static bool has_children() {
    siginfo_t info{};
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
  }

  /// In a sandbox, its tracer does that.
  void reap() {
    int status = 0;
    for (pid_t ended = 0; !sandbox_ && (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == first_) exit_ = Exit::of(status);
    }
  }

  sandbox::Sandbox* sandbox_;
  pid_t first_;
  std::optional<Exit> exit_;
};

}  // namespace

std::optional<Exit> run_in_foreground(const std::vector<std::string>& command,
                                      sandbox::Sandbox* sandbox,
                                      const EndingSignal& ending_signal) {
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
  ProcessTree tree(command, sandbox, [&] { sigprocmask(SIG_SETMASK, &before, nullptr); });
  while (!tree.exit()) {
    siginfo_t info{};
    const int number = sigtimedwait(&awaited, &info, &time_between_checks);
    // What the terminal sends, as on Ctrl-C, has reached the program too.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) kill(tree.first(), number);
    if (number == SIGINT || number == SIGTERM) interruption = number;
    if (const int signal = number < 0 && ending_signal ? ending_signal() : 0) {
      tree.end(signal);
      return std::nullopt;
    }
  }
  // What a real run leaves in the background, such as an upload, is the user's.
  const bool ends_the_rest = sandbox != nullptr || interruption != 0;
  const bool is_ending = interruption == SIGINT && std::ranges::any_of(children(), heeds_ctrl_c);
  if (ends_the_rest && !tree.wait(0, is_ending ? time_to_end : time_to_notice)) tree.end(SIGTERM);
  return tree.exit();
}

bool was_interrupted() { return interruption != 0; }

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
