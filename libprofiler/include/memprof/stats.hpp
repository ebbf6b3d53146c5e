// What Profiler::stats() gives.
#pragma once

#include <cstdint>
#include <optional>

#include "memprof/category.hpp"

namespace memprof {

struct Stats {
  Split live;
  std::int64_t peak_bytes = 0;
  /// Unset on the CPU.
  std::optional<std::int64_t> reserved_bytes;
};

}  // namespace memprof
