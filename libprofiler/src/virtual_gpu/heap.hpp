// Hands out the cards' memory as the driver does, and tells a listener of each change.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

#include "virtual_gpu/memory_event.hpp"

/// A stream-ordered pool. The driver maps its pages as they are needed, so it does not fragment.
struct CUmemPoolHandle_st {
  int device = 0;
  /// What it may keep beyond its use, when the program synchronises.
  std::uint64_t release_threshold = 0;
  /// A graph's allocations stay reserved for its next launch.
  bool is_for_graphs = false;
  std::size_t used = 0;
  std::size_t most_used = 0;
  std::size_t reserved = 0;
  std::size_t most_reserved = 0;
};

namespace memprof::virtual_gpu::heap {

using Pool = CUmemPoolHandle_st;

/// Guards the pools' fields, and keeps events in order. The functions below take it too.
std::recursive_mutex& mutex();

/// These return null if there is no room.
void* allocate(int device, std::size_t bytes);
void* allocate(Pool& pool, std::size_t bytes);
void* allocate_managed(int device, std::size_t bytes);
/// False for an address that none of those gave.
bool release(void* pointer);
void release_all(int device);

/// It lasts as long as the process.
Pool& make_pool(int device);
/// Gives back what is unused, down to `kept_bytes`.
void trim(Pool& pool, std::size_t kept_bytes);
/// Trims each pool to its threshold, as any wait for the card does.
void synchronize();

/// For memory that is mapped piece by piece. False if there is no room.
bool take_pages(int device, std::size_t bytes);
void give_pages(int device, std::size_t bytes);
void announce(MemoryEvent::Kind kind, int device, const void* address = nullptr,
              std::size_t bytes = 0);

}  // namespace memprof::virtual_gpu::heap
