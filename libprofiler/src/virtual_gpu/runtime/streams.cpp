// The CUDA runtime's streams and events.
#include <cuda_runtime_api.h>

#include <chrono>

#include "virtual_gpu/heap.hpp"
#include "virtual_gpu/runtime/graphs.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

struct CUevent_st {
  std::chrono::steady_clock::time_point recorded;
  std::int64_t launches = 0;
  CaptureId capture = 0;
};

namespace {

std::int64_t number_of(cudaEvent_t event) { return reinterpret_cast<std::int64_t>(event); }

cudaError_t host_waits(Queued how, cudaStream_t stream, cudaEvent_t event) {
  enqueue(how, stream, number_of(event));
  heap::synchronize();
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  answer(least, 0);
  return answer(greatest, -5);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return make_handle(stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return make_handle(stream);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return make_handle(stream);
}
cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return answer(priority, 0); }
cudaError_t cudaStreamGetDevice(cudaStream_t, int* device) {
  return answer(device, current_device());
}

cudaError_t cudaDeviceSynchronize() { return host_waits(Queued::drain, nullptr, nullptr); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return host_waits(Queued::host_waits_for_event, nullptr, event);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (capture_of(stream) != 0) return last_error() = cudaErrorStreamCaptureUnsupported;
  return host_waits(Queued::host_waits_for_stream, stream, nullptr);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (event != nullptr && event->capture != 0) join_capture(stream, event->capture);
  enqueue(Queued::wait, stream, number_of(event));
  return cudaSuccess;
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
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  enqueue(Queued::record, stream, number_of(event));
  return answer(event,
                CUevent_st{std::chrono::steady_clock::now(), launches(), capture_of(stream)});
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  // By this clock an autotuner chooses the same in every run, and is soon done.
  if (is_tally_kept()) return answer(ms, 10 * (1 + end->launches - start->launches));
  return answer(ms,
                std::chrono::duration<float, std::milli>(end->recorded - start->recorded).count());
}

}  // extern "C"
