// Which lines hold more or less of the peak than they did.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// It points into the runs.
struct LineChange {
  /// One is null for a line that only the other run has.
  const Frame* base = nullptr;
  const Frame* next = nullptr;
  std::int64_t base_bytes = 0;
  std::int64_t next_bytes = 0;

  const Frame& frame() const { return next != nullptr ? *next : *base; }
  std::int64_t growth() const { return next_bytes - base_bytes; }
};

/// Those that changed, and the most in `direction` (1 or -1) first. A line that has only moved is
/// the same line. None unless both runs have stacks.
std::vector<LineChange> changed_lines(const Run& base, const Run& next, int direction);

}  // namespace memprof
