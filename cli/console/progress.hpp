// Progress on stderr: one line that rewrites itself on a terminal, and sparse plain lines
// elsewhere.
#pragma once

#include <chrono>
#include <string>

namespace memprof::cli {

class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  /// `share` is how much of the work is done. In a log, only a new `task` or a long wait gets a
  /// line.
  void show(double share, const std::string& task, const std::string& step);
  void clear();

 private:
  bool terminal_;
  bool drawn_ = false;
  std::string task_;
  std::chrono::steady_clock::time_point last_line_;
};

}  // namespace memprof::cli
