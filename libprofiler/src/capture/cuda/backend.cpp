#include "capture/cuda/backend.hpp"

#include <fmt/format.h>
#include <link.h>

#include <bit>

#include "base/units.hpp"
#include "capture/agent.hpp"
#include "capture/cuda/buffers.hpp"
#include "capture/cuda/cupti_events.hpp"
#include "capture/cuda/driver.hpp"
#include "capture/slots.hpp"
#include "exec/environment.hpp"
#include "hardware/context.hpp"
#include "hardware/nvml.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::capture {
namespace {

constinit std::atomic<bool> is_listening = false;
/// Python's hook takes over in a program that imports torch after it has used CUDA.
constinit std::atomic<bool> yields_to_torch = false;
constinit std::atomic<bool> has_growing_arena = false;
/// Such an arena may be twice its need, which matters only where that comes near a card's size.
constexpr std::int64_t notable_arena_bytes = gib;

bool has_libtorch() {
  return dl_iterate_phdr(
             [](dl_phdr_info* binary, std::size_t, void*) {
               return std::string_view(binary->dlpi_name).ends_with(libtorch_cuda_name) ? 1 : 0;
             },
             nullptr) != 0;
}

void on_event(const virtual_gpu::MemoryEvent& event) noexcept {
  if (event.device >= cpu_slot) return;
  if (yields_to_torch && has_libtorch()) {
    agent::withdraw();
    if (!virtual_gpu::listen(nullptr)) leave_cupti();
    return;
  }
  try {
    Buffers::of_process().take(event);
  } catch (...) {
    record(event.device, [](Recorder& r) { r.lose_event(); });
  }
  if (event.kind != virtual_gpu::MemoryEvent::Kind::fail) return;
  announce_out_of_memory(event.device);
  agent::save();
}

/// For good, so that a later Profiler knows the buffers of an earlier one.
void start_listening() {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!is_listening && !virtual_gpu::listen(&on_event)) listen_to_cupti(&on_event);
  is_listening = true;
}

/// Of a card on which the process has its usual context, which this does not open.
std::optional<std::int64_t> used_bytes_of(int device) {
  unsigned flags = 0;
  int is_active = 0;
  CUcontext context = nullptr;
  if (!DRIVER_DOES(cuDevicePrimaryCtxGetState, device, &flags, &is_active) || is_active == 0 ||
      !DRIVER_DOES(cuDevicePrimaryCtxRetain, &context, device))
    return std::nullopt;
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  if (DRIVER_DOES(cuCtxPushCurrent, context)) {
    DRIVER_DOES(cuMemGetInfo, &free_bytes, &total_bytes);
    DRIVER_DOES(cuCtxPopCurrent, &context);
  }
  DRIVER_DOES(cuDevicePrimaryCtxRelease, device);
  return total_bytes > 0 ? std::optional<std::int64_t>(total_bytes - free_bytes) : std::nullopt;
}

class CallsBackend final : public Backend {
 public:
  CallsBackend(int index, bool is_started) : index_(index), is_started_(is_started) {
    start_listening();
  }

  int slot() const override { return index_; }

  Device device() const override {
    Device device{
        .kind = virtual_gpu::control() != nullptr ? DeviceKind::virtual_gpu : DeviceKind::cuda,
        .name = "a GPU"};
    std::array<char, 256> name{};
    std::size_t capacity = 0;
    if (!may_ask() || !DRIVER_DOES(cuDeviceGetName, name.data(), name.size() - 1, index_) ||
        !DRIVER_DOES(cuDeviceTotalMem, &capacity, index_))
      return device;
    device.name = name.data();
    device.capacity_bytes = capacity;
    device.compute_capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    device.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    return device;
  }

  std::optional<AllocatorState> restart() override { return Buffers::of_process().restart(index_); }

  std::optional<std::int64_t> describe(Run& run) const override {
    const Buffers::Figures figures = Buffers::of_process().figures(index_);
    run.memory.peak_allocated_bytes = figures.peak_needed_bytes;
    if (figures.peak_managed_bytes > 0) warn_of_managed_memory(run, figures.peak_managed_bytes);
    if (has_growing_arena && figures.peak_needed_bytes > notable_arena_bytes) {
      warn(run, "growing_arena",
           "ONNX Runtime's arena doubles as it grows, and takes less where the card is short, so "
           "a smaller card than this figure may do.");
    }
    explain(run, {"trace"}, "kernels are traced only in a LibTorch program");
    const auto used_bytes = may_ask() ? used_bytes_of(index_) : std::nullopt;
    CUuuid uuid{};
    if (used_bytes && DRIVER_DOES(cuDeviceGetUuid, &uuid, index_)) {
      refresh_cupti_figures(index_);
      measure_context(run, nvml::format_uuid(std::bit_cast<std::array<unsigned char, 16>>(uuid)),
                      *used_bytes, Buffers::of_process().figures(index_).reserved_bytes);
      last_outside_bytes_ = run.memory.outside_allocator_bytes.value_or(0);
    } else if (last_outside_bytes_ > 0) {
      run.memory.outside_allocator_bytes = last_outside_bytes_;
    }
    explain(run, {"outside_allocator_bytes", "footprint_bytes"},
            "the program had no primary context on the card when it was looked at");
    return std::nullopt;
  }

 private:
  /// Not before the program has started CUDA, and perhaps chosen its visible cards.
  bool may_ask() const { return is_started_ || Buffers::of_process().figures(index_).is_used; }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    return DRIVER_DOES(cuDeviceGetAttribute, &value, which, index_) ? value : 0;
  }

  int index_;
  bool is_started_;
  /// For after cudaDeviceReset.
  mutable std::atomic<std::int64_t> last_outside_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_calls_backend(int index) {
  int count = 0;
  if (!DRIVER_DOES(cuInit, 0) || !DRIVER_DOES(cuDeviceGetCount, &count) || count == 0) {
    throw InputError(
        "there is no usable CUDA device to profile; `memprof exec --gpu` gives a virtual one");
  }
  if (index < 0 && !DRIVER_DOES(cuCtxGetDevice, &index)) index = 0;
  if (index >= std::min(count, cpu_slot))
    throw InputError(fmt::format("there is no CUDA device {}: this process sees {}", index, count));
  yields_to_torch = false;
  return std::make_unique<CallsBackend>(index, true);
}

void note_growing_arena() { has_growing_arena = true; }

bool find_buffer(const void* pointer) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (!is_listening) return false;
  if (Buffers::of_process().has(address)) return true;
  unsigned type = 0;
  int device = 0;
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  if (!DRIVER_DOES(cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ||
      type != CU_MEMORYTYPE_DEVICE ||
      !DRIVER_DOES(cuPointerGetAttribute, &device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address) ||
      device >= cpu_slot || !DRIVER_DOES(cuMemGetAddressRange, &start, &bytes, address))
    return false;
  Buffers::of_process().adopt(device, start, static_cast<std::int64_t>(bytes));
  return true;
}

std::unique_ptr<Backend> make_agent_backend(int device) {
  if (!is_listening) yields_to_torch = !has_libtorch();
  return std::make_unique<CallsBackend>(device, false);
}

void describe_library(Profile& profile) {
  if (std::ranges::any_of(profile.runs[0].phases, [](const PhaseResult& p) { return !!p.time; })) {
    profile.notes.emplace_back(
        "Phases are timed by the host's clock, so they leave out kernels that were still queued.");
  }
}

std::unique_ptr<PhaseTimer> start_phase_timer(int /*slot*/) noexcept {
  // An event would need the program's stream, and could disturb the capture of a graph.
  return std::unique_ptr<PhaseTimer>(new (std::nothrow) ClockTimer);
}

std::optional<std::int64_t> largest_free_block(int /*slot*/) noexcept { return std::nullopt; }

bool push_trace_marker(const ThreadContext& /*context*/) noexcept { return false; }

void pop_trace_marker() noexcept {}

}  // namespace memprof::capture
