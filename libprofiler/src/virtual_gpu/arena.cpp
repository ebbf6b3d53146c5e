#include "virtual_gpu/arena.hpp"

#include <ranges>

namespace memprof::virtual_gpu {

std::uintptr_t Arena::take_from(Chunks::iterator chunk, std::size_t bytes) {
  const std::uintptr_t address = take_gap(chunk->gaps, bytes);
  if (address != 0) taken_[address] = {.bytes = bytes, .chunk = chunk};
  return address;
}

bool Arena::open_chunk(std::size_t bytes) {
  bytes = round_up(bytes, chunk_bytes);
  for (auto& [start, size] : std::views::reverse(free_)) {
    // The driver asks Linux for more than it keeps, to align the chunk.
    if (size < bytes + chunk_bytes) continue;
    size -= bytes;
    chunks_.push_front({.bytes = bytes, .gaps = {{start + size, bytes}}});
    return true;
  }
  return false;
}

std::uintptr_t Arena::reserve(std::size_t bytes) {
  if (bytes == 0 || bytes > top - bottom) return 0;
  bytes = whole_pages(bytes);
  const std::scoped_lock lock(mutex_);
  for (auto chunk = chunks_.begin(); chunk != chunks_.end(); ++chunk) {
    if (const std::uintptr_t address = take_from(chunk, bytes)) return address;
  }
  return open_chunk(bytes) ? take_from(chunks_.begin(), bytes) : 0;
}

std::size_t Arena::release(std::uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  const auto taken = taken_.extract(address);
  if (taken.empty()) return 0;
  const auto [bytes, chunk] = taken.mapped();
  add_gap(chunk->gaps, address, bytes);
  if (const auto [start, size] = *chunk->gaps.begin(); size == chunk->bytes) {
    add_gap(free_, start, size);
    chunks_.erase(chunk);
  }
  return bytes;
}

std::pair<std::uintptr_t, std::size_t> Arena::range_around(std::uintptr_t address) const {
  const std::scoped_lock lock(mutex_);
  auto range = taken_.upper_bound(address);
  if (range == taken_.begin()) return {};
  --range;
  if (address - range->first >= range->second.bytes) return {};
  return {range->first, range->second.bytes};
}

}  // namespace memprof::virtual_gpu
