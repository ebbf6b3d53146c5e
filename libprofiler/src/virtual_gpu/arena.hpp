// The virtual cards' addresses, which have nothing behind them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>

#include "virtual_gpu/gaps.hpp"
#include "virtual_gpu/memory_event.hpp"

namespace memprof::virtual_gpu {

/// Places ranges as the driver does; LibTorch's allocator breaks ties by address, so the order
/// shows in reserved memory. A range goes into the tightest gap of the newest chunk that has room,
/// or else starts a chunk at the highest free address. An emptied arena is as good as new.
///
/// The addresses lie above the 47 bits that Linux gives a process. They need no mapping, so they
/// count against no limit, and the host faults if it touches one.
class Arena {
 public:
  static constexpr std::uintptr_t bottom = std::uintptr_t{1} << 47;
  static constexpr std::uintptr_t top = (std::uintptr_t{1} << 48) - (std::uintptr_t{1} << 30);
  static constexpr std::size_t page_bytes = device_page_bytes;
  /// A chunk's size and address are multiples of this.
  static constexpr std::size_t chunk_bytes = std::size_t{32} << 20;

  static bool contains(const void* pointer) {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    return address >= bottom && address < top;
  }
  static std::size_t whole_pages(std::size_t bytes) { return round_up(bytes, page_bytes); }

  /// Returns 0 when no range is large enough.
  std::uintptr_t reserve(std::size_t bytes);
  /// Returns the size of the range, or 0 when `address` does not start one.
  std::size_t release(std::uintptr_t address);
  /// Its start and size, or zeros.
  std::pair<std::uintptr_t, std::size_t> range_around(std::uintptr_t address) const;

 private:
  struct Chunk {
    std::size_t bytes = 0;
    Gaps gaps;
  };
  using Chunks = std::list<Chunk>;
  struct Range {
    std::size_t bytes = 0;
    Chunks::iterator chunk;
  };

  std::uintptr_t take_from(Chunks::iterator chunk, std::size_t bytes);
  bool open_chunk(std::size_t bytes);

  mutable std::mutex mutex_;
  Gaps free_{{bottom, top - bottom}};
  /// The newest first.
  Chunks chunks_;
  std::map<std::uintptr_t, Range> taken_;
};

}  // namespace memprof::virtual_gpu
