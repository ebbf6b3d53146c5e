// The stream-ordered allocator. Streams are always idle, so a freed buffer can be used at once.
#include <cuda_runtime_api.h>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/heap.hpp"
#include "virtual_gpu/runtime/graphs.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

struct DevicePools {
  cudaMemPool_t initial = nullptr;
  cudaMemPool_t current = nullptr;
  cudaMemPool_t graphs = nullptr;
};

/// The heap's lock must be held.
DevicePools& pools_of(int device) {
  static constinit std::array<DevicePools, most_cards> all{};
  DevicePools& pools = all[device];
  if (pools.initial == nullptr) {
    pools.current = pools.initial = &heap::make_pool(device);
    pools.graphs = &heap::make_pool(device);
    pools.graphs->is_for_graphs = true;
  }
  return pools;
}

cudaError_t give_pool(cudaMemPool_t* pool, int device, cudaMemPool_t DevicePools::* which) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  const std::scoped_lock lock(heap::mutex());
  return answer(pool, pools_of(device).*which);
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return give_pool(pool, device, &DevicePools::initial);
}
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return give_pool(pool, device, &DevicePools::current);
}
cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  const std::scoped_lock lock(heap::mutex());
  pools_of(device).current = pool;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* wanted) {
  if (wanted->location.type != cudaMemLocationTypeDevice)
    unsupported("cudaMemPoolCreate on the host");
  if (!is_device(wanted->location.id)) return last_error() = cudaErrorInvalidDevice;
  return answer(pool, &heap::make_pool(wanted->location.id));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept_bytes) {
  heap::trim(*pool, kept_bytes);
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  const std::scoped_lock lock(heap::mutex());
  pool->release_threshold = 0;
  return cudaMemPoolTrimTo(pool, 0);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr id, void* value) {
  const std::scoped_lock lock(heap::mutex());
  auto* bytes = static_cast<std::uint64_t*>(value);
  switch (id) {
    case cudaMemPoolAttrReleaseThreshold:
      return answer(bytes, pool->release_threshold);
    case cudaMemPoolAttrReservedMemCurrent:
      return answer(bytes, pool->reserved);
    case cudaMemPoolAttrReservedMemHigh:
      return answer(bytes, pool->most_reserved);
    case cudaMemPoolAttrUsedMemCurrent:
      return answer(bytes, pool->used);
    case cudaMemPoolAttrUsedMemHigh:
      return answer(bytes, pool->most_used);
    default:
      // Whether one stream may reuse another's buffers.
      return answer(static_cast<int*>(value), 1);
  }
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr id, void* value) {
  const std::scoped_lock lock(heap::mutex());
  if (id == cudaMemPoolAttrReleaseThreshold)
    pool->release_threshold = *static_cast<std::uint64_t*>(value);
  if (id == cudaMemPoolAttrReservedMemHigh) pool->most_reserved = pool->reserved;
  if (id == cudaMemPoolAttrUsedMemHigh) pool->most_used = pool->used;
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (capture_of(stream) != 0) give_pool(&pool, pool->device, &DevicePools::graphs);
  *pointer = heap::allocate(*pool, bytes);
  return *pointer != nullptr ? cudaSuccess : last_error() = cudaErrorMemoryAllocation;
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  cudaMemPool_t pool = nullptr;
  if (const cudaError_t error = cudaDeviceGetMemPool(&pool, current_device())) return error;
  return cudaMallocFromPoolAsync(pointer, bytes, pool, stream);
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t /*stream*/) { return cudaFree(pointer); }

}  // extern "C"
