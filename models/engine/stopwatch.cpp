#include "models/engine/stopwatch.hpp"

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <chrono>
#include <memory>

namespace memprof::runner {
namespace {

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

Event make_event() {
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreate(&event));
  return {event, &cudaEventDestroy};
}

}  // namespace

double time_ms(c10::Device device, const std::function<void()>& work) {
  if (!device.is_cuda()) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
        .count();
  }
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device.index());
  const Event start = make_event();
  const Event end = make_event();
  stream.synchronize();
  C10_CUDA_CHECK(cudaEventRecord(start.get(), stream));
  work();
  C10_CUDA_CHECK(cudaEventRecord(end.get(), stream));
  C10_CUDA_CHECK(cudaEventSynchronize(end.get()));
  float ms = 0;
  C10_CUDA_CHECK(cudaEventElapsedTime(&ms, start.get(), end.get()));
  return ms;
}

double best_ms(c10::Device device, int repeats, const std::function<void()>& work) {
  work();
  double best = time_ms(device, work);
  for (int i = 1; i < repeats; ++i) best = std::min(best, time_ms(device, work));
  return best;
}

}  // namespace memprof::runner
