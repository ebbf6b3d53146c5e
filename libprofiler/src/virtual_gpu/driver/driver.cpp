// The driver's devices, contexts and modules.
#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

// Each device has only its primary context.
constexpr std::uintptr_t first_context = 0x1000;
CUcontext context_of(int device) { return reinterpret_cast<CUcontext>(first_context + device); }
int device_of(CUcontext context) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(context) - first_context);
}

std::vector<int>& pushed_devices() {
  // Never destroyed: programs push a context as they exit.
  thread_local auto* const devices = new std::vector<int>;
  return *devices;
}

}  // namespace

extern "C" {

CUresult cuDriverGetVersion(int* version) { return answer(version, driver_version); }
CUresult cuDeviceGetCount(int* count) { return answer(count, visible_cards().size()); }
CUresult cuDeviceGet(CUdevice* device, int index) {
  return is_device(index) ? answer(device, index) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute id, CUdevice device) {
  return is_device(device) ? answer(value, attribute(id, device)) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "%s", card().properties.name);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return is_device(device) ? answer(uuid, properties_of(visible_cards()[device]).uuid)
                           : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return answer(bytes, card().properties.totalGlobalMem);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return answer(text,
                error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "error on the virtual GPU");
}
CUresult cuGetErrorName(CUresult error, const char** text) { return cuGetErrorString(error, text); }

CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer(context, context_of(current_device()));
}
CUresult cuCtxGetDevice(CUdevice* device) { return answer(device, current_device()); }
CUresult cuStreamGetCtx(CUstream, CUcontext* context) { return cuCtxGetCurrent(context); }
CUresult cuCtxSetCurrent(CUcontext context) {
  if (context != nullptr) current_device() = device_of(context);
  return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext context) {
  pushed_devices().push_back(current_device());
  return cuCtxSetCurrent(context);
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (pushed_devices().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  cuCtxGetCurrent(context);
  current_device() = pushed_devices().back();
  pushed_devices().pop_back();
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return open_context(device) ? answer(context, context_of(device)) : CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  answer(flags, 0);
  return answer(active, has_context(device));
}

CUresult cuCtxGetLimit(size_t* bytes, CUlimit limit) {
  if (limit != CU_LIMIT_PRINTF_FIFO_SIZE) unsupported("cuCtxGetLimit");
  return answer(bytes, 1 << 20);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return make_handle(stream); }
CUresult cuCtxSynchronize() { return static_cast<CUresult>(cudaDeviceSynchronize()); }
CUresult cuStreamSynchronize(CUstream) { return cuCtxSynchronize(); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cudaStreamCaptureStatus theirs{};
  cudaStreamIsCapturing(stream, &theirs);
  return answer(status, theirs);
}

CUresult cuModuleLoad(CUmodule* module, const char*) { return make_handle(module); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return make_handle(module); }
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**) {
  return make_handle(module);
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
  return make_handle(function);
}
CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return make_handle(library);
}
CUresult cuLibraryLoadFromFile(CUlibrary* library, const char*, CUjit_option*, void**, unsigned,
                               CUlibraryOption*, void**, unsigned) {
  return make_handle(library);
}
// Those who ask, as DeepGEMM does, compile one kernel to a file.
CUresult cuLibraryGetKernelCount(unsigned* count, CUlibrary) {
  *count = 1;
  return CUDA_SUCCESS;
}
CUresult cuLibraryEnumerateKernels(CUkernel* kernels, unsigned count, CUlibrary) {
  return count == 0 ? CUDA_SUCCESS : make_handle(kernels);
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char*) {
  return make_handle(kernel);
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel) { return make_handle(function); }

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute id, CUfunction) {
  cudaFuncAttributes known{};
  cudaFuncGetAttributes(&known, nullptr);
  switch (id) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return answer(value, known.maxThreadsPerBlock);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return answer(value, known.numRegs);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return answer(value, known.maxDynamicSharedSizeBytes);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return answer(value, known.binaryVersion);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return answer(value, 0);
    default:
      unsupported(("function attribute " + std::to_string(id)).c_str());
  }
}
CUresult cuKernelGetAttribute(int* value, CUfunction_attribute id, CUkernel, CUdevice) {
  return cuFuncGetAttribute(value, id, nullptr);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads,
                                                     size_t shared_bytes) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}
CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream stream, void**, void**) {
  launching_stream() = stream;
  count_launch();
  return CUDA_SUCCESS;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction, void**, void**) {
  return cuLaunchKernel(nullptr, 0, 0, 0, 0, 0, 0, 0, launch->hStream, nullptr, nullptr);
}

CUresult cuOccupancyMaxPotentialClusterSize(int* size, CUfunction, const CUlaunchConfig*) {
  constexpr int portable_cluster_size = 8;
  return answer(size, portable_cluster_size);
}
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction, const CUlaunchConfig* launch) {
  // The two structures have one layout.
  cudaOccupancyMaxActiveClusters(clusters, nullptr,
                                 reinterpret_cast<const cudaLaunchConfig_t*>(launch));
  return CUDA_SUCCESS;
}

}  // extern "C"
