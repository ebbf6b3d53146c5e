// What a program's kernels hold without asking: its __device__ arrays, and the heap of malloc.
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/heap.hpp"
#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {
namespace {

/// The next kernel takes them. Binaries register variables before this library's constructors run.
constinit std::atomic<std::size_t> waiting_array_bytes = 0;
constinit std::atomic<std::size_t> waiting_heap_bytes = 0;

/// By cudaLimit: a thread's stack, printf's buffer, and the heap, as CUDA has them at first.
constinit std::array<std::atomic<std::size_t>, 3> limits = {1 << 10, 1 << 20, 8 << 20};

bool take(std::atomic<std::size_t>& waiting) {
  const std::size_t bytes = waiting > 0 ? waiting.exchange(0) : 0;
  if (bytes == 0 || heap::allocate(current_device(), bytes) != nullptr) return true;
  waiting += bytes;
  return false;
}

}  // namespace

int launch_kernel() {
  if (!take(waiting_array_bytes) || !take(waiting_heap_bytes))
    return last_error() = cudaErrorMemoryAllocation;
  count_launch();
  return cudaSuccess;
}

extern "C" {

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __cudaRegisterVar(void** /*binary*/, char* /*shadow*/, char* /*address*/, const char* /*name*/,
                       int is_extern, std::size_t bytes, int /*is_constant*/, int /*is_global*/) {
  // Small ones, and those of LibTorch's libraries, are part of a context's listed size.
  if (is_extern == 0 && bytes >= device_page_bytes && !is_libtorch_loaded())
    waiting_array_bytes += bytes;
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  if (limit == cudaLimitMallocHeapSize) waiting_heap_bytes = value;
  if (limit < limits.size()) limits[limit] = value;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return answer(value, limit < limits.size() ? limits[limit].load() : 0);
}

}  // extern "C"

}  // namespace memprof::virtual_gpu
