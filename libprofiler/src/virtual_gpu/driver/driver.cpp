// The driver calls that LibTorch makes: contexts, run-time modules and expandable segments.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

template <class Value>
CUresult give(Value* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

CUcontext primary_context() {
  static auto* const context = static_cast<CUcontext>(new_handle());
  return context;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (status != nullptr) {
    *status =
        *function != nullptr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  }
  return cudaSuccess;
}

// Every real runtime, shared or static, asks for this first.
#undef cuGetProcAddress
CUresult cuGetProcAddress(const char*, void** function, int, cuuint64_t) {
  refuse_real_runtime();
  *function = nullptr;
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult*) {
  return cuGetProcAddress(name, function, version, flags);
}

// NVRTC calls this, and crashes if it is absent.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
CUresult cuDeviceGetCount(int* count) { return give(count, card().count); }
CUresult cuDeviceGet(CUdevice* device, int index) { return give(device, index); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute id, CUdevice) {
  return give(value, attribute(id));
}
CUresult cuGetErrorString(CUresult error, const char** text) {
  return give<const char*>(
      text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "error on the virtual GPU");
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, primary_context()); }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, primary_context());
}
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return give(active, 1);
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  make_handle(module);
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  make_handle(function);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return give(bytes, Arena::page_bytes);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  *address = arena().reserve(bytes);
  return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t) {
  return arena().release(address) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// A handle is its allocation's size, which is all that releasing it needs.
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                     unsigned long long) {
  *handle = bytes;
  return commit(bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  arena().uncommit(handle);
  return CUDA_SUCCESS;
}

}  // extern "C"
