// The CUDA runtime's allocations: on a card, managed, and of other processes.
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/heap.hpp"
#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

constexpr std::size_t pitch_alignment = 512;

cudaError_t give_memory(void** pointer, std::size_t bytes, void* (*allocate)(int, std::size_t)) {
  *pointer = bytes > 0 ? allocate(current_device(), bytes) : nullptr;
  return *pointer != nullptr || bytes == 0 ? cudaSuccess : last_error() = cudaErrorMemoryAllocation;
}

std::size_t saturated_product(std::size_t first, std::size_t second) {
  std::size_t product = 0;
  return __builtin_mul_overflow(first, second, &product) ? SIZE_MAX : product;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return give_memory(pointer, bytes, &heap::allocate);
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  return give_memory(pointer, bytes, &heap::allocate_managed);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = std::max(width, round_up(width, pitch_alignment));
  return cudaMalloc(pointer, saturated_product(*pitch, height));
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* made, cudaExtent extent) {
  *made = {.xsize = extent.width, .ysize = extent.height};
  return cudaMallocPitch(&made->ptr, &made->pitch, extent.width,
                         saturated_product(extent.height, extent.depth));
}

cudaError_t cudaFree(void* pointer) {
  // Programs free nothing to open their context.
  if (pointer == nullptr) return cudaSetDevice(current_device());
  return heap::release(pointer) ? cudaSuccess : last_error() = cudaErrorInvalidValue;
}

cudaError_t cudaDeviceReset() {
  heap::release_all(current_device());
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  if (!open_context(current_device())) return last_error() = cudaErrorMemoryAllocation;
  *total_bytes = card().properties.totalGlobalMem;
  const auto used = static_cast<size_t>(used_bytes(visible_cards()[current_device()]));
  return answer(free_bytes, *total_bytes - std::min(*total_bytes, used));
}

// Field by field, since CUDA 12's structure is shorter.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Allocation found = allocations().around(pointer);
  void* known = found.type != cudaMemoryTypeUnregistered ? const_cast<void*>(pointer) : nullptr;
  attributes->type = found.type;
  attributes->device = found.device;
  attributes->devicePointer = known;
  attributes->hostPointer = found.type == cudaMemoryTypeDevice ? nullptr : known;
  return cudaSuccess;
}

// A handle starts with its allocation's size. Whoever opens it gets addresses, and the owner pays.
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  const std::array<std::size_t, 8> words = {
      arena().range_around(reinterpret_cast<std::uintptr_t>(pointer)).second,
      reinterpret_cast<std::size_t>(pointer), static_cast<std::size_t>(getpid())};
  return answer(handle, std::bit_cast<cudaIpcMemHandle_t>(words));
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  *pointer = reinterpret_cast<void*>(
      arena().reserve(std::bit_cast<std::array<std::size_t, 8>>(handle)[0]));
  return *pointer != nullptr ? cudaSuccess : last_error() = cudaErrorInvalidValue;
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  arena().release(reinterpret_cast<std::uintptr_t>(pointer));
  return cudaSuccess;
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* /*symbol*/) {
  return answer(pointer, reinterpret_cast<void*>(Arena::bottom));
}

}  // extern "C"
