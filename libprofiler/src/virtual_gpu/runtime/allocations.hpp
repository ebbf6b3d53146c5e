// What lies at an address that the runtime or the driver gave out.
#pragma once

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>
#include <optional>

#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {

struct Allocation {
  std::size_t bytes = 0;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = 0;
};

class Allocations {
 public:
  void add(const void* start, std::size_t bytes, cudaMemoryType type,
           int device = current_device()) {
    const std::scoped_lock lock(mutex_);
    ranges_[static_cast<const char*>(start)] = {bytes, type, device};
  }

  std::optional<Allocation> remove(const void* start) {
    const std::scoped_lock lock(mutex_);
    const auto range = ranges_.extract(static_cast<const char*>(start));
    return range.empty() ? std::nullopt : std::optional(range.mapped());
  }

  Allocation around(const void* pointer) {
    const std::scoped_lock lock(mutex_);
    const auto* address = static_cast<const char*>(pointer);
    auto range = ranges_.upper_bound(address);
    if (range != ranges_.begin()) {
      --range;
      if (address < range->first + range->second.bytes) return range->second;
    }
    // Such as another process's.
    return Arena::contains(pointer) ? Allocation{0, cudaMemoryTypeDevice, current_device()}
                                    : Allocation{};
  }

 private:
  std::mutex mutex_;
  std::map<const char*, Allocation> ranges_;
};

inline Allocations& allocations() {
  static auto* const instance = new Allocations;
  return *instance;
}

}  // namespace memprof::virtual_gpu
