#include "cli/console/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/console/output.hpp"

namespace memprof::cli {
namespace {

constexpr int bar_width = 10;
constexpr std::chrono::seconds log_interval{5};
constexpr std::string_view erase_line = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine() {
  const char* terminal = std::getenv("TERM");
  terminal_ =
      isatty(STDERR_FILENO) != 0 && terminal != nullptr && std::string_view(terminal) != "dumb";
}

void ProgressLine::show(double share, const std::string& task, const std::string& step) {
  if (!terminal_) {
    const auto now = std::chrono::steady_clock::now();
    if (task == task_ && now - last_line_ < log_interval) return;
    notice(task == task_ ? task + ": " + step : task);
    task_ = task;
    last_line_ = now;
    return;
  }
  winsize window{};
  const bool sized = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 1;
  const auto filled = static_cast<int>(std::clamp(share, 0.0, 1.0) * bar_width);
  const std::string line =
      printable(fmt::format("{:.<{}} {}: {}", std::string(filled, '#'), bar_width, task, step));
  write_all(STDERR_FILENO,
            std::string(erase_line) + line.substr(0, sized ? window.ws_col - 1 : 79));
  drawn_ = true;
}

void ProgressLine::clear() {
  if (std::exchange(drawn_, false)) write_all(STDERR_FILENO, erase_line);
}

}  // namespace memprof::cli
