// What CUDA's own allocation calls did. The virtual GPU tells it, and on a real card CUPTI.
#pragma once

#include <cstdint>

namespace memprof::virtual_gpu {

struct MemoryEvent {
  enum class Kind : std::uint8_t {
    allocate,
    allocate_managed,
    free,
    fail,
    /// Only the card's figures have changed.
    resize,
  };
  Kind kind = Kind::resize;
  int device = 0;
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
  /// What the process holds of the card afterwards, in whole pages and with its pools.
  std::int64_t reserved_bytes = 0;
  /// The part of that which pools give back when the card runs short.
  std::int64_t cached_bytes = 0;
  /// Of the card, on a failure.
  std::int64_t free_bytes = 0;
};

/// It is called on the thread that made the call, one event at a time, and must not allocate.
using MemoryListener = void (*)(const MemoryEvent& event) noexcept;

/// The driver takes memory from a card in pages of this size.
inline constexpr std::int64_t device_page_bytes = std::int64_t{2} << 20;
/// And a stream-ordered pool grows and shrinks by this much.
inline constexpr std::int64_t pool_step_bytes = std::int64_t{32} << 20;

}  // namespace memprof::virtual_gpu
