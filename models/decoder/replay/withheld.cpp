#include "models/decoder/replay/withheld.hpp"

#include <c10/core/AllocatorConfig.h>

#include <algorithm>

#include "base/units.hpp"

namespace memprof::decoder {
namespace {

bool is_small_request(std::int64_t bytes) {
  return bytes <= static_cast<std::int64_t>(c10::CachingAllocator::kSmallSize);
}

/// A small block is always cut to this size.
std::int64_t block_bytes(std::int64_t bytes) {
  return round_up(bytes, static_cast<std::int64_t>(c10::CachingAllocator::kMinBlockSize));
}

}  // namespace

Pools pools_untouched_by(std::int64_t bytes) {
  return is_small_request(bytes) ? Pools::none : Pools::small;
}

bool Withheld::takes(std::int64_t bytes) const {
  return pools_ == Pools::both || is_small_request(bytes);
}

void Withheld::allocate(std::uintptr_t address, std::int64_t bytes, const internal::Label& label) {
  events_.emplace_back() = {address, bytes, label};
  held_.requested_bytes += bytes;
  held_.allocated_bytes += block_bytes(bytes);
  most_ = {std::max(most_.requested_bytes, held_.requested_bytes),
           std::max(most_.allocated_bytes, held_.allocated_bytes)};
}

void Withheld::release(std::uintptr_t address, std::int64_t bytes) {
  events_.emplace_back().address = address;
  held_.requested_bytes -= bytes;
  held_.allocated_bytes -= block_bytes(bytes);
}

void Withheld::flush() {
  internal::record_withheld(device_, events_);
  // Where both pools repeat, the allocator has already seen their peaks.
  if (pools_ == Pools::small) internal::raise_peaks(device_, most_);
  events_.clear();
  most_ = held_;
}

}  // namespace memprof::decoder
