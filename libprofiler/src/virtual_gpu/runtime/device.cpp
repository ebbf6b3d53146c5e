// The CUDA runtime's devices, errors, streams, events and launches.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <utility>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

struct CUevent_st {
  std::chrono::steady_clock::time_point recorded;
};

namespace {

struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
constinit thread_local CallConfiguration next_call;
thread_local int current_device = 0;

template <class Value>
cudaError_t answer(Value* out, Value value) {
  if (out != nullptr) *out = value;
  return cudaSuccess;
}

cudaError_t check_device(int device) {
  return device >= 0 && device < card().count ? cudaSuccess : last_error() = cudaErrorInvalidDevice;
}

int resident_blocks(int threads, size_t shared_bytes) {
  const cudaDeviceProp& p = card().properties;
  const auto by_memory = p.sharedMemPerMultiprocessor / std::max<size_t>(shared_bytes, 1);
  return std::max(1, std::min({p.maxThreadsPerMultiProcessor / std::max(threads, 1),
                               p.maxBlocksPerMultiProcessor, static_cast<int>(by_memory)}));
}

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  static std::once_flag checked;
  std::call_once(checked, check_runtime_version);
  return answer(count, card().count);
}

cudaError_t cudaGetDevice(int* device) { return answer(device, current_device); }
cudaError_t cudaSetDevice(int device) {
  const cudaError_t result = check_device(device);
  if (result == cudaSuccess) current_device = device;
  return result;
}
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return answer(can, 0); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = card().properties;
  return check_device(device);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr id, int device) {
  *value = attribute(id);
  return check_device(device);
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  std::snprintf(text, length, "0000:00:00.0");
  return check_device(device);
}

cudaError_t cudaPeekAtLastError() { return last_error(); }
cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "cudaSuccess";
    case cudaErrorMemoryAllocation:
      return "cudaErrorMemoryAllocation";
    case cudaErrorInvalidDevice:
      return "cudaErrorInvalidDevice";
    case cudaErrorInvalidValue:
      return "cudaErrorInvalidValue";
    default:
      return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  answer(least, 0);
  return answer(greatest, -5);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  make_handle(stream);
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return answer(priority, 0); }

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return answer(status, cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return answer(status, cudaStreamCaptureStatusNone);
}

// Streams are always idle, so whatever is queued on one is due at once.
cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void* data) {
  function(data);
  return cudaSuccess;
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned) {
  callback(stream, cudaSuccess, data);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return answer(event, new CUevent_st); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  return answer(&event->recorded, std::chrono::steady_clock::now());
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return answer(ms,
                std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = card().properties.maxThreadsPerBlock;
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(card().properties.sharedMemPerBlock);
  attributes->numRegs = 32;
  attributes->binaryVersion = attributes->ptxVersion = binary_architecture();
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t shared_bytes) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}

// The calls that nvcc generates for `kernel<<<...>>>()`.
// NOLINTBEGIN(bugprone-reserved-identifier)
void** __cudaRegisterFatBinary(void*) { return static_cast<void**>(new_handle()); }
char __cudaInitModule(void**) { return 1; }

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return answer(kernel, static_cast<cudaKernel_t>(const_cast<void*>(function)));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  next_call = {.grid = grid, .block = block, .shared_bytes = shared_bytes, .stream = stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = next_call.grid;
  *block = next_call.block;
  *shared_bytes = next_call.shared_bytes;
  return answer(stream, next_call.stream);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // extern "C"
