// The CUDA runtime's page-locked memory on the host.
#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/runtime/host_ranges.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  allocations().add(pointer, bytes, cudaMemoryTypeHost);
  declare_host_range(pointer, bytes, HostUse::registered);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  allocations().remove(pointer);
  forget_host_range(pointer, HostUse::registered);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  if (bytes == 0) return answer(pointer, nullptr);
  // It may be far larger than this machine's RAM.
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return last_error() = cudaErrorMemoryAllocation;
  allocations().add(start, bytes, cudaMemoryTypeHost);
  declare_host_range(start, bytes, HostUse::pinned);
  return answer(pointer, start);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, 0);
}

cudaError_t cudaFreeHost(void* pointer) {
  allocations().remove(pointer);
  if (const std::size_t bytes = forget_host_range(pointer, HostUse::pinned)) munmap(pointer, bytes);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pointer, unsigned /*flags*/) {
  return answer(on_device, pointer);
}

}  // extern "C"
