// Appends snapshots to a file as JSON lines.
#pragma once

#include "base/files.hpp"
#include "cli/top/snapshot.hpp"

namespace memprof::top {

class Recorder {
 public:
  /// Throws InputError if `path` cannot be written, or holds something other than a recording, or
  /// would mix simulated samples with real ones. The file is made when the first snapshot comes.
  Recorder(std::string path, bool is_demo);

  /// Hands the line to the kernel at once. Throws RunError, leaving only whole lines in the file.
  void write(const Snapshot& snapshot);

 private:
  std::string path_;
  Descriptor file_;
  /// An earlier recording was cut off in the middle of a line.
  bool needs_line_end_ = false;
  std::int64_t written_ = 0;
};

}  // namespace memprof::top
