// The CUDA runtime's page-locked memory on the host.
#include <cuda_runtime_api.h>

#include <cstdlib>

#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  allocations().add(pointer, bytes, cudaMemoryTypeHost);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  allocations().remove(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  if (posix_memalign(pointer, 4096, bytes) != 0) return last_error() = cudaErrorMemoryAllocation;
  return cudaHostRegister(*pointer, bytes, flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, 0);
}

cudaError_t cudaFreeHost(void* pointer) {
  allocations().remove(pointer);
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pointer, unsigned /*flags*/) {
  return answer(on_device, pointer);
}

}  // extern "C"
