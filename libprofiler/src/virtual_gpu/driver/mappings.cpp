// The driver's memory: plain, and mapped piece by piece as in expandable segments.
#include <cuda.h>
#include <fcntl.h>

#include <map>
#include <memory>
#include <mutex>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/heap.hpp"
#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

/// Its pages are held until it is both released and unmapped. Another process's has none.
struct Pages {
  int device = current_device();
  std::size_t bytes = 0;
  /// Where the listener was told that they are, or 0. A second mapping takes no memory.
  CUdeviceptr announced = 0;
  ~Pages() {
    if (bytes > 0) heap::give_pages(device, bytes);
  }
};
using Share = std::shared_ptr<Pages>;

/// By their addresses. The heap's lock guards them.
std::map<CUdeviceptr, Share>& mappings() {
  static auto* const instance = new std::map<CUdeviceptr, Share>;
  return *instance;
}

CUresult give_share(CUmemGenericAllocationHandle* handle, const Share& share) {
  return answer(handle, reinterpret_cast<std::uintptr_t>(new Share(share)));
}

void* pointer_to(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

/// The runtime's codes are the driver's. Its last error is not.
template <class Call>
CUresult through_runtime(Call call) {
  const cudaError_t before = last_error();
  const auto result = static_cast<CUresult>(call());
  last_error() = before;
  return result;
}

}  // namespace

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return through_runtime([&] { return cudaMalloc(reinterpret_cast<void**>(address), bytes); });
}
CUresult cuMemFree(CUdeviceptr address) {
  return through_runtime([&] { return cudaFree(pointer_to(address)); });
}
CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                         unsigned) {
  return through_runtime(
      [&] { return cudaMallocPitch(reinterpret_cast<void**>(address), pitch, width, height); });
}
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  return through_runtime(
      [&] { return cudaMallocManaged(reinterpret_cast<void**>(address), bytes, flags); });
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return through_runtime(
      [&] { return cudaMallocAsync(reinterpret_cast<void**>(address), bytes, stream); });
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream) { return cuMemFree(address); }
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return through_runtime([&] { return cudaDeviceGetDefaultMemPool(pool, device); });
}
CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return through_runtime([&] { return cudaDeviceGetMemPool(pool, device); });
}
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute id, void* value) {
  return through_runtime(
      [&] { return cudaMemPoolGetAttribute(pool, static_cast<cudaMemPoolAttr>(id), value); });
}
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute id, void* value) {
  return through_runtime(
      [&] { return cudaMemPoolSetAttribute(pool, static_cast<cudaMemPoolAttr>(id), value); });
}
CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return through_runtime([&] { return cudaMemGetInfo(free_bytes, total_bytes); });
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return through_runtime(
      [&] { return cudaMemcpy(to, pointer_to(from), bytes, cudaMemcpyDefault); });
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return cuMemcpyDtoH(to, from, bytes);
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  const auto range = arena().range_around(address);
  answer(start, range.first);
  return range.second > 0 ? answer(bytes, range.second) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute id, CUdeviceptr address) {
  const Allocation found = allocations().around(pointer_to(address));
  if (found.type == cudaMemoryTypeUnregistered) return CUDA_ERROR_INVALID_VALUE;
  switch (id) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return answer(static_cast<CUdeviceptr*>(value), address);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return answer(static_cast<int*>(value), found.device);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return answer(static_cast<int*>(value),
                    found.type == cudaMemoryTypeHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return cuMemGetAddressRange(static_cast<CUdeviceptr*>(value), nullptr, address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return cuMemGetAddressRange(nullptr, static_cast<size_t*>(value), address);
    default:
      unsupported(("pointer attribute " + std::to_string(id)).c_str());
  }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* ids, void** values,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(values[i], ids[i], address);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return answer(bytes, Arena::page_bytes);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  *address = arena().reserve(bytes);
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t) {
  return arena().release(address) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* wanted, unsigned long long) {
  if (wanted->requestedHandleTypes == CU_MEM_HANDLE_TYPE_FABRIC) return CUDA_ERROR_NOT_SUPPORTED;
  if (wanted->location.type != CU_MEM_LOCATION_TYPE_DEVICE) unsupported("cuMemCreate on the host");
  if (!heap::take_pages(wanted->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  return give_share(handle, Share(new Pages{wanted->location.id, bytes}));
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  delete reinterpret_cast<Share*>(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
  const Share& share = *reinterpret_cast<Share*>(handle);
  allocations().add(pointer_to(address), bytes, cudaMemoryTypeDevice, share->device);
  const std::scoped_lock lock(heap::mutex());
  mappings()[address] = share;
  if (share->bytes > 0 && share->announced == 0) {
    share->announced = address;
    heap::announce(MemoryEvent::Kind::allocate, share->device, pointer_to(address), bytes);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  const std::scoped_lock lock(heap::mutex());
  auto& mapped = mappings();
  for (auto each = mapped.lower_bound(address);
       each != mapped.end() && each->first < address + bytes; each = mapped.erase(each)) {
    const auto& [start, share] = *each;
    allocations().remove(pointer_to(start));
    if (share->announced != start) continue;
    share->announced = 0;
    heap::announce(MemoryEvent::Kind::free, share->device, pointer_to(start), share->bytes);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void* file, CUmemGenericAllocationHandle,
                                      CUmemAllocationHandleType type, unsigned long long) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  return answer(static_cast<int*>(file), open("/dev/null", O_RDONLY | O_CLOEXEC));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void*,
                                        CUmemAllocationHandleType) {
  return give_share(handle, std::make_shared<Pages>());
}

// A multicast object is one address for pages that each card has allocated already.
CUresult cuMulticastCreate(CUmemGenericAllocationHandle* handle, const CUmulticastObjectProp*) {
  return give_share(handle, std::make_shared<Pages>());
}

CUresult cuMulticastGetGranularity(size_t* bytes, const CUmulticastObjectProp*,
                                   CUmulticastGranularity_flags which) {
  const std::size_t advised =
      which == CU_MULTICAST_GRANULARITY_RECOMMENDED ? cost("multicast_granule") : 0;
  return answer(bytes, std::max(Arena::page_bytes, advised));
}

}  // extern "C"
