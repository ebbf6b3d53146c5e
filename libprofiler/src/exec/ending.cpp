#include "exec/ending.hpp"

#include <csignal>
#include <thread>

#include "exec/environment.hpp"
#include "exec/leavings.hpp"

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;

/// A server that catches the error has so long to try something smaller.
constexpr std::chrono::seconds time_to_recover(20);

/// Asks each process that is being watched for its last figures, and waits for them.
void collect_last_figures(const fs::path& folder) {
  write_file(folder / exec_ending_name, "");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".watched") continue;
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    while (!fs::exists(fs::path(entry).replace_extension(".done")) && kill(pid, 0) == 0 &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

}  // namespace

Ending::Reason Ending::find_reason() {
  if (program_.steps && fs::exists(folder_ / exec_stepped_name)) return Reason::stepped;
  if (!program_.is_healthy) return Reason::none;
  if (program_.is_healthy()) return Reason::healthy;
  const auto now = std::chrono::steady_clock::now();
  if (!has_unanswered_failure(folder_)) last_without_failure_ = now;
  return now - last_without_failure_ > time_to_recover ? Reason::stuck : Reason::none;
}

int Ending::signal() {
  reason_ = find_reason();
  if (reason_ == Reason::none) return 0;
  collect_last_figures(folder_);
  // A handler of SIGTERM might save a checkpoint, or go on to a script's next command.
  return reason_ == Reason::stepped ? SIGKILL : SIGTERM;
}

}  // namespace memprof::exec
