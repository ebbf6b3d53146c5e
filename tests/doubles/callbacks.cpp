// A double for CUPTI's callbacks. Preloaded before the virtual GPU, it hides that one's events, and
// tells of each call as a real driver would, in CUPTI's own structures.
//
//   CUPTI_DOUBLE=taken   another tool holds CUPTI
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <dlfcn.h>

#include <cstdlib>
#include <set>

namespace {

CUpti_CallbackFunc callback = nullptr;
auto* const enabled = new std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>>;
/// The virtual GPU builds some calls on others.
thread_local bool is_inside = false;

CUcontext context() {
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  return current;
}

template <class Call>
auto told(CUpti_CallbackId id, const void* parameters, Call call) {
  if (is_inside) return call();
  CUresult result = CUDA_SUCCESS;
  const auto tell = [&](CUpti_ApiCallbackSite site) {
    const CUpti_CallbackData data{.callbackSite = site,
                                  .functionParams = parameters,
                                  .functionReturnValue = &result,
                                  .context = context()};
    if (enabled->contains({CUPTI_CB_DOMAIN_DRIVER_API, id}))
      callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  };
  tell(CUPTI_API_ENTER);
  is_inside = true;
  const auto status = call();
  is_inside = false;
  result = static_cast<CUresult>(status);
  tell(CUPTI_API_EXIT);
  return status;
}

CUdeviceptr* place(void** pointer) { return reinterpret_cast<CUdeviceptr*>(pointer); }
CUdeviceptr address(void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

#define NEXT(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))
#define AS_DRIVER_CALL(name, call, ...)        \
  const name##_params parameters{__VA_ARGS__}; \
  return told(CUPTI_DRIVER_TRACE_CBID_##name, &parameters, [&] { return call; })

extern "C" {

bool memprof_virtual_gpu_listen(void*) { return false; }

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc given, void*) {
  if (std::getenv("CUPTI_DOUBLE") != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  callback = given;
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(enabled);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  enabled->emplace(domain, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  enabled->clear();
  return CUPTI_SUCCESS;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  AS_DRIVER_CALL(cuMemAlloc_v2, NEXT(cudaMalloc)(pointer, bytes), place(pointer), bytes);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  AS_DRIVER_CALL(cuMemAllocPitch_v2, NEXT(cudaMallocPitch)(pointer, pitch, width, height),
                 place(pointer), pitch, width, height);
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  AS_DRIVER_CALL(cuMemAllocManaged, NEXT(cudaMallocManaged)(pointer, bytes, flags), place(pointer),
                 bytes, flags);
}

cudaError_t cudaFree(void* pointer) {
  AS_DRIVER_CALL(cuMemFree_v2, NEXT(cudaFree)(pointer), address(pointer));
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  AS_DRIVER_CALL(cuMemAllocAsync, NEXT(cudaMallocAsync)(pointer, bytes, stream), place(pointer),
                 bytes, stream);
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  AS_DRIVER_CALL(cuMemFreeAsync_ptsz, NEXT(cudaFreeAsync)(pointer, stream), address(pointer),
                 stream);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* where, unsigned long long flags) {
  AS_DRIVER_CALL(cuMemCreate, NEXT(cuMemCreate)(handle, bytes, where, flags), handle, bytes, where,
                 flags);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  AS_DRIVER_CALL(cuMemRelease, NEXT(cuMemRelease)(handle), handle);
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  AS_DRIVER_CALL(cuMemMap, NEXT(cuMemMap)(start, bytes, offset, handle, flags), start, bytes,
                 offset, handle, flags);
}

CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) {
  AS_DRIVER_CALL(cuMemUnmap, NEXT(cuMemUnmap)(start, bytes), start, bytes);
}

cudaError_t cudaDeviceReset() {
  const CUpti_ResourceData data{.context = context()};
  constexpr auto id = CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING;
  if (enabled->contains({CUPTI_CB_DOMAIN_RESOURCE, id}))
    callback(nullptr, CUPTI_CB_DOMAIN_RESOURCE, id, &data);
  return NEXT(cudaDeviceReset)();
}

}  // extern "C"
