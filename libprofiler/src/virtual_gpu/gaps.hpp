// The free ranges of a span of addresses.
#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace memprof::virtual_gpu {

/// Sizes by their addresses.
using Gaps = std::map<std::uintptr_t, std::size_t>;

/// Joins it to its neighbours.
inline void add_gap(Gaps& gaps, std::uintptr_t address, std::size_t bytes) {
  const auto gap = gaps.emplace(address, bytes).first;
  const auto join_next = [&](auto lower) {
    const auto upper = std::next(lower);
    if (upper == gaps.end() || lower->first + lower->second != upper->first) return;
    lower->second += upper->second;
    gaps.erase(upper);
  };
  join_next(gap);
  if (gap != gaps.begin()) join_next(std::prev(gap));
}

/// From the start of the tightest gap. Returns 0 if none has room.
inline std::uintptr_t take_gap(Gaps& gaps, std::size_t bytes) {
  std::uintptr_t address = 0;
  std::size_t room = SIZE_MAX;
  for (const auto& [start, size] : gaps) {
    if (size < bytes || size >= room) continue;
    address = start;
    room = size;
  }
  if (address == 0) return 0;
  gaps.erase(address);
  if (room > bytes) gaps[address + bytes] = room - bytes;
  return address;
}

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace memprof::virtual_gpu
