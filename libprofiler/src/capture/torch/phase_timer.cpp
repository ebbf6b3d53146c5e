// Times a Phase on a card by events on the thread's current stream.
#include <c10/cuda/CUDAGuard.h>

#include "capture/backend.hpp"
#include "capture/slots.hpp"

namespace memprof::capture {
namespace {

/// Leaves no error behind for the program's next launch to find.
bool succeeds(cudaError_t result) {
  if (result != cudaSuccess) cudaGetLastError();
  return result == cudaSuccess;
}

class EventTimer final : public PhaseTimer {
 public:
  explicit EventTimer(c10::DeviceIndex device) : stream_(c10::cuda::getCurrentCUDAStream(device)) {
    const c10::cuda::CUDAGuard guard(device);
    sound_ = succeeds(cudaEventCreate(&start_)) && succeeds(cudaEventCreate(&end_)) && mark(start_);
  }
  ~EventTimer() override {
    if (start_ != nullptr) cudaEventDestroy(start_);
    if (end_ != nullptr) cudaEventDestroy(end_);
  }

  void stop() noexcept override {
    try {
      const c10::cuda::CUDAGuard guard(stream_.device_index());
      sound_ = sound_ && mark(end_);
    } catch (...) {
      sound_ = false;
    }
  }
  bool done() const override {
    // Or else the query would ruin a graph that another thread is capturing.
    auto mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    const bool finished = !sound_ || succeeds(cudaEventQuery(end_));
    cudaThreadExchangeStreamCaptureMode(&mode);
    return finished;
  }
  std::optional<double> elapsed_ms() const override {
    float ms = 0;
    const bool timed = sound_ && succeeds(cudaEventElapsedTime(&ms, start_, end_));
    return timed ? std::optional<double>(ms) : std::nullopt;
  }
  bool sound() const { return sound_; }

 private:
  bool mark(cudaEvent_t event) const {
    auto capture = cudaStreamCaptureStatusNone;
    return succeeds(cudaStreamIsCapturing(stream_, &capture)) &&
           capture == cudaStreamCaptureStatusNone && succeeds(cudaEventRecord(event, stream_));
  }

  c10::cuda::CUDAStream stream_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t end_ = nullptr;
  bool sound_ = false;
};

}  // namespace

std::unique_ptr<PhaseTimer> start_phase_timer(int slot) noexcept {
  try {
    if (slot == cpu_slot) return std::make_unique<ClockTimer>();
    auto timer = std::make_unique<EventTimer>(static_cast<c10::DeviceIndex>(slot));
    return timer->sound() ? std::move(timer) : nullptr;
  } catch (...) {
    return nullptr;
  }
}

}  // namespace memprof::capture
