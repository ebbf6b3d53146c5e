// The CUDA runtime's allocations and copies.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

class PinnedRanges {
 public:
  void add(const void* start, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    ranges_[reinterpret_cast<std::uintptr_t>(start)] = bytes;
  }
  void remove(const void* start) {
    const std::scoped_lock lock(mutex_);
    ranges_.erase(reinterpret_cast<std::uintptr_t>(start));
  }
  bool contains(const void* pointer) {
    const std::scoped_lock lock(mutex_);
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    auto range = ranges_.upper_bound(address);
    if (range == ranges_.begin()) return false;
    --range;
    return address - range->first < range->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::uintptr_t, std::size_t> ranges_;
};

PinnedRanges& pinned() {
  static auto* ranges = new PinnedRanges;
  return *ranges;
}

cudaError_t copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                      std::size_t width, std::size_t height) {
  if (Arena::contains(to)) count_launch();
  if (Arena::contains(to) || width == 0) return cudaSuccess;
  const bool read_back = Arena::contains(from);
  if (read_back) count_read_back();
  for (std::size_t row = 0; row < height; ++row) {
    char* target = static_cast<char*>(to) + row * to_pitch;
    if (read_back) {
      std::memset(target, 0, width);
    } else {
      std::memmove(target, static_cast<const char*>(from) + row * from_pitch, width);
    }
  }
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (!commit(bytes)) return last_error() = cudaErrorMemoryAllocation;
  const std::uintptr_t address = arena().reserve(bytes);
  if (address == 0) {
    arena().uncommit(Arena::whole_pages(bytes));
    return last_error() = cudaErrorMemoryAllocation;
  }
  count_request(address, bytes);
  *pointer = reinterpret_cast<void*>(address);
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  const std::size_t bytes = arena().release(reinterpret_cast<std::uintptr_t>(pointer));
  if (bytes == 0) return last_error() = cudaErrorInvalidValue;
  arena().uncommit(bytes);
  count_request(reinterpret_cast<std::uintptr_t>(pointer), 0);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  *total_bytes = card().properties.totalGlobalMem;
  *free_bytes = usable_bytes() - std::min(usable_bytes(), arena().committed_bytes());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  if (posix_memalign(pointer, 4096, bytes) != 0) return last_error() = cudaErrorMemoryAllocation;
  pinned().add(*pointer, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, 0);
}

cudaError_t cudaFreeHost(void* pointer) {
  pinned().remove(pointer);
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  pinned().add(pointer, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  pinned().remove(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  if (Arena::contains(pointer)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->devicePointer = const_cast<void*>(pointer);
  } else if (pinned().contains(pointer)) {
    attributes->type = cudaMemoryTypeHost;
    attributes->devicePointer = attributes->hostPointer = const_cast<void*>(pointer);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return copy_rows(to, bytes, from, bytes, bytes, 1);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
  return copy_rows(to, bytes, from, bytes, bytes, 1);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind /*kind*/,
                              cudaStream_t /*stream*/) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* /*symbol*/) {
  *pointer = reinterpret_cast<void*>(Arena::bottom);
  return cudaSuccess;
}

}  // extern "C"
