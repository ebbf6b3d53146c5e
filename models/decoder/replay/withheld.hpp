// Requests that only the Profiler hears of, since they would leave the allocator as it was.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <vector>

#include "memprof/tape.hpp"

namespace memprof::decoder {

/// The allocator has a pool for small requests and one for large, and neither looks at the other.
enum class Pools : std::uint8_t { none, small, both };

/// The pools that a request of so many bytes leaves alone, as far as they can be withheld.
Pools pools_untouched_by(std::int64_t bytes);

class Withheld {
 public:
  Withheld(Pools pools, c10::DeviceIndex device, std::vector<internal::Tape::Event>& scratch)
      : pools_(pools), device_(device), events_(scratch) {}

  bool takes(std::int64_t bytes) const;
  void allocate(std::uintptr_t address, std::int64_t bytes, const internal::Label& label);
  void release(std::uintptr_t address, std::int64_t bytes);
  /// Before each request that does reach the allocator, and at the end.
  void flush();

 private:
  Pools pools_;
  c10::DeviceIndex device_;
  std::vector<internal::Tape::Event>& events_;
  /// Beyond what the allocator counts: now, and the most since the last flush.
  internal::Held held_;
  internal::Held most_;
};

}  // namespace memprof::decoder
