// The CUDA runtime's allocations: on a card, managed, and of other processes.
#include <cuda_runtime_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <optional>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (!commit(current_device(), bytes)) return last_error() = cudaErrorMemoryAllocation;
  *pointer = reinterpret_cast<void*>(arena().reserve(bytes));
  if (*pointer == nullptr) {
    uncommit(current_device(), bytes);
    return last_error() = cudaErrorMemoryAllocation;
  }
  allocations().add(*pointer, bytes, cudaMemoryTypeDevice);
  return cudaSuccess;
}

// The host may touch it, so it is the host's memory. It takes nothing of the card, because the
// driver moves it out when the card runs short.
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned /*flags*/) {
  *pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*pointer == MAP_FAILED) return last_error() = cudaErrorMemoryAllocation;
  allocations().add(*pointer, bytes, cudaMemoryTypeManaged);
  update_seat(current_device(),
              [&](Seat& seat) { seat.managed.add(static_cast<std::int64_t>(bytes)); });
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  const std::optional<Allocation> freed = allocations().remove(pointer);
  if (!freed) return last_error() = cudaErrorInvalidValue;
  if (freed->type == cudaMemoryTypeManaged) {
    munmap(pointer, freed->bytes);
    update_seat(freed->device,
                [&](Seat& seat) { seat.managed.add(-static_cast<std::int64_t>(freed->bytes)); });
  } else {
    arena().release(reinterpret_cast<std::uintptr_t>(pointer));
    uncommit(freed->device, freed->bytes);
  }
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
