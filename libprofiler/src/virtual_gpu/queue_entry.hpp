// What a program has put on its streams, in order. It shows which transfers its kernels hide.
#pragma once

#include <cstdint>

namespace memprof::virtual_gpu {

/// Python's hook passes these on as four integers each.
struct QueueEntry {
  enum class Kind : std::int64_t {  // NOLINT(performance-enum-size)
    /// The host waits for every stream.
    drain,
    /// `value` is their number.
    kernels,
    /// `value` is an event.
    record,
    wait,
    host_waits_for_event,
    host_waits_for_stream,
    /// `value` is the bytes. These and the next are transfers.
    pinned_copy,
    pageable_copy,
    /// `value` is the bytes of the all-reduce that would move as much between `ranks`.
    collective,
    /// From one peer, whose sending is what takes the time.
    receive,
  };

  Kind kind = Kind::drain;
  std::int64_t stream = 0;
  std::int64_t value = 0;
  std::int64_t ranks = 0;
};

}  // namespace memprof::virtual_gpu
