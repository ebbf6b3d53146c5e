// Spares a sandboxed program most stops: Python makes tens of thousands of calls for its imports.
//
// The tracer marks each file of the user's that the program no longer sees as it is. A preloaded
// library, exec/inside/shortcut.cpp, asks the kernel first, and the tracer only if the call fails
// or finds a marked file. The filter lets no write through in that way, so safety does not rest on
// it.
#pragma once

#include <fcntl.h>

#include <bitset>

namespace memprof::sandbox {

/// Names the file that holds the Marks.
inline constexpr const char* marks_variable = "MEMPROF_EXEC_MARKS";

/// In place of the folder's descriptor, which the kernel ignores beside an absolute path.
inline constexpr int shortcut_descriptor = -0x6d70;

/// An open(2) with none of these only reads.
inline constexpr int writing_flags = O_ACCMODE | O_CREAT | O_TRUNC;

/// By inode. Files that share a bit only cost a stop.
class Marks {
 public:
  bool has(ino_t inode) const { return bits_[inode % bits_.size()]; }
  void add(ino_t inode) { bits_[inode % bits_.size()] = true; }
  void add_all() { bits_.set(); }

 private:
  static constexpr std::size_t bit_count = 1 << 20;
  std::bitset<bit_count> bits_;
};

}  // namespace memprof::sandbox
