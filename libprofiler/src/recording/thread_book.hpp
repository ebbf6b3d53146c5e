// Two peaks of a program with threads that do not depend on how their work happened to overlap.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "memprof/run.hpp"

namespace memprof {

/// A thread, as its source numbers them.
using ThreadId = std::uint8_t;
/// For a block that is left out: which thread gets a new workspace is luck.
inline constexpr ThreadId no_thread = 0;
/// It holds what the others share, such as the weights.
inline constexpr ThreadId first_thread = 1;

class ThreadBook {
 public:
  void add(ThreadId thread, std::int64_t bytes) {
    Bytes& own = threads_[thread];
    own.peak = std::max(own.peak, own.live += bytes);
    last_ = std::max(last_, thread);
    std::int64_t worker = thread > first_thread ? own.live : 0;
    if (thread == first_thread) {
      for (const Bytes& other : workers()) worker = std::max(worker, other.live);
    }
    in_turns_ = std::max(in_turns_, threads_[first_thread].live + worker);
  }
  void remove(ThreadId thread, std::int64_t bytes) { threads_[thread].live -= bytes; }

  /// Unset if only one thread has allocated.
  std::optional<ThreadPeaks> peaks() const {
    if (last_ <= first_thread) return std::nullopt;
    ThreadPeaks peaks{.in_turns_bytes = in_turns_, .at_once_bytes = threads_[first_thread].peak};
    for (const Bytes& worker : workers()) peaks.at_once_bytes += worker.peak;
    return peaks;
  }

 private:
  struct Bytes {
    std::int64_t live = 0;
    std::int64_t peak = 0;
  };
  std::span<const Bytes> workers() const {
    return std::span(threads_).subspan(first_thread + 1, last_ - first_thread);
  }

  ThreadId last_ = first_thread;
  std::int64_t in_turns_ = 0;
  std::array<Bytes, std::numeric_limits<ThreadId>::max() + 1> threads_{};
};

}  // namespace memprof
