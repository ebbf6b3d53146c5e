// Watches a CUDA device through the caching allocator's trace hook.
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <atomic>
#include <bit>

#include <c10/core/AllocatorConfig.h>
#include "capture/agent.hpp"
#include "capture/slots.hpp"
#include "capture/thread_context.hpp"
#include "capture/torch/backends.hpp"
#include "capture/torch/extras.hpp"
#include "capture/torch/torch_versions.hpp"
#include "hardware/context.hpp"
#include "hardware/nvml.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::capture {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

constexpr auto all_pools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

const void* const workspace_allocator = find_workspace_allocator();
std::array<std::array<std::atomic<std::int64_t>, 2>, cpu_slot> workspace_sizes;
/// The peaks that LibTorch's statistics missed: see raise_peaks.
std::array<internal::Held, cpu_slot> withheld_peaks;

/// One that lasts for a single operation, which the recorder's probe would not find.
bool is_passing_workspace(c10::DeviceIndex device, std::int64_t bytes) {
  if (workspace_allocator == nullptr) return false;
  const auto& sizes = workspace_sizes[device];
  return (bytes == sizes[0] || bytes == sizes[1]) && is_called_from(workspace_allocator);
}

[[gnu::noinline]] void add_to_tape(const internal::Tape::Event& event) {
  taped_events->push_back(event);
}

// Flattened: between two events LibTorch evicts our code from the cache, so each call costs a miss.
[[gnu::flatten]] void on_event(const allocator::TraceEntry& event) noexcept {
  if (event.device_ >= cpu_slot) return;
  const auto bytes = static_cast<std::int64_t>(event.size_);
  switch (event.action_) {
    case allocator::TraceEntry::ALLOC:
      record(event.device_, [&](Recorder& r) {
        Origin origin = origin_in(event.device_);
        if (is_passing_workspace(event.device_, bytes))
          origin = {.role = Role::workspace, .phase = origin.phase, .stack = origin.stack};
        r.allocate(event.addr_, bytes, origin);
        if (taped_events != nullptr) [[unlikely]]
          add_to_tape({event.addr_, bytes, {origin.role, origin.region}});
      });
      break;
    // LibTorch's requested bytes fall here too, and not at FREE_REQUESTED.
    case allocator::TraceEntry::FREE_COMPLETED:
      record(event.device_, [&](Recorder& r) {
        r.free(event.addr_);
        if (taped_events != nullptr) [[unlikely]]
          add_to_tape({.address = event.addr_});
      });
      break;
    case allocator::TraceEntry::SEGMENT_ALLOC:
    case allocator::TraceEntry::SEGMENT_MAP:
      record(event.device_,
             [&](Recorder& r) { r.add_segment({.address = event.addr_, .bytes = bytes}); });
      break;
    case allocator::TraceEntry::SEGMENT_FREE:
    case allocator::TraceEntry::SEGMENT_UNMAP:
      record(event.device_, [&](Recorder& r) { r.remove_segment(bytes); });
      break;
    case allocator::TraceEntry::OOM:
      record(event.device_, [&](Recorder& r) { r.out_of_memory(bytes, thread_context().phase); });
      break;
    default:
      break;
  }
}

/// Unlike the trace hook, this is called with the allocator's lock released. `limit` is the card's
/// capacity, or less under a memory fraction.
void on_out_of_memory(std::int64_t device, std::size_t, std::size_t limit,
                      std::size_t device_free) noexcept {
  if (device >= cpu_slot) return;
  const auto index = static_cast<c10::DeviceIndex>(device);
  try {
    const auto stats = allocator::getDeviceStats(index);
    const std::int64_t reserved = stats.reserved_bytes[all_pools].current;
    const FreeMemory free{.cached_bytes = reserved - stats.active_bytes[all_pools].current,
                          .largest_block_bytes = largest_free_block(index).value_or(0),
                          .device_bytes = static_cast<std::int64_t>(device_free),
                          .limit_bytes = static_cast<std::int64_t>(limit)};
    record(index, [&](Recorder& r) { r.explain_out_of_memory(free); });
  } catch (...) {
    record(index, [](Recorder& r) { r.lose_event(); });
  }
  announce_out_of_memory(index);
  agent::save();
}

/// Never waits: a hook may call this on the very thread that is clearing the workspaces.
std::vector<std::uintptr_t> list_workspaces() {
  std::vector<std::uintptr_t> addresses;
  for (auto* table : {&at::cuda::cublas_handle_stream_to_workspace(),
                      &at::cuda::cublaslt_handle_stream_to_workspace()}) {
    const std::shared_lock lock(table->mutex, std::try_to_lock);
    if (!lock) continue;
    for (const auto& [owner, entry] : table->map) addresses.push_back(address_of_workspace(entry));
  }
  return addresses;
}

bool is_workspace(std::uintptr_t address) {
  const std::vector<std::uintptr_t> all = list_workspaces();
  return std::ranges::find(all, address) != all.end();
}

void install_hook() {
  if (const std::string name = allocator::name(); name != "native") {
    throw InputError("LibTorch's " + name + " allocator has no hooks to watch; take backend:" +
                     name + " out of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF");
  }
  const char* uncached = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  if ((uncached != nullptr && std::string_view(uncached) == "1") || !allocator::isEnabled()) {
    throw InputError(
        "with caching off (PYTORCH_NO_CUDA_MEMORY_CACHING), LibTorch's allocator "
        "calls no hooks; turn it back on");
  }
  // A hook attached before CUDA is initialised is silently dropped.
  at::globalContext().lazyInitDevice(c10::kCUDA);
  static std::once_flag attached;
  std::call_once(attached, [] {
    allocator::attachAllocatorTraceTracker(&on_event);
    allocator::attachOutOfMemoryObserver(&on_out_of_memory);
  });
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(c10::DeviceIndex index, const ProfilerOptions& options)
      : index_(index), extras_(options) {
    install_hook();
    Run idle;
    describe_device(idle, 0);
    device_ = idle.device;
    std::ranges::copy(workspace_probe().sizes, workspace_sizes[index_].begin());
  }

  int slot() const override { return index_; }
  Device device() const override { return device_; }

  WorkspaceProbe workspace_probe() const override {
    const c10::cuda::CUDAGuard guard(index_);
    return {.sizes = {static_cast<std::int64_t>(at::cuda::getChosenWorkspaceSize()),
                      static_cast<std::int64_t>(at::cuda::getCUDABlasLtWorkspaceSize())},
            .is_workspace = &is_workspace};
  }

  std::optional<AllocatorState> restart() override {
    allocator::resetPeakStats(index_);
    withheld_peaks[index_] = {};
    AllocatorState state;
    for (const auto& segment : segments_of(*allocator::get())) {
      if (segment.device != index_) continue;
      state.reserved_bytes += static_cast<std::int64_t>(segment.total_size);
      std::uintptr_t address = segment.address;
      for (const auto& block : segment.blocks) {
        if (block.active) {
          state.blocks.push_back(
              {.address = address, .bytes = static_cast<std::int64_t>(block.requested_size)});
        }
        address += block.size;
      }
    }
    extras_.start(index_);
    return state;
  }

  std::vector<std::uintptr_t> workspaces() const override { return list_workspaces(); }

  void synchronize() const noexcept override {
    try {
      const c10::cuda::CUDAGuard guard(index_);
      c10::cuda::device_synchronize();
    } catch (...) {
      return;  // describe meets the same failure, and reports it.
    }
  }

  std::optional<std::int64_t> describe(Run& run) const override {
    const auto stats = allocator::getDeviceStats(index_);
    const internal::Held& withheld = withheld_peaks[index_];
    run.memory.peak_allocated_bytes =
        std::max(stats.allocated_bytes[all_pools].peak, withheld.allocated_bytes);
    run.memory.peak_reserved_bytes = stats.reserved_bytes[all_pools].peak;
    run.memory.expandable_segments =
        c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
    try {
      describe_device(run, stats.reserved_bytes[all_pools].current);
    } catch (const c10::Error&) {
      // After a fault in a kernel every CUDA call fails, and the profile matters more than ever.
      explain(run, {"outside_allocator_bytes", "footprint_bytes"}, "CUDA has failed");
      warn(run, "cuda_failed",
           "CUDA has failed in this process, so the headroom leaves out its context.");
    }
    extras_.describe(run);
    return std::max(stats.requested_bytes[all_pools].peak, withheld.requested_bytes);
  }

  void stop(Run& run, const Recorder& recorder) override { extras_.stop(run, recorder); }
  bool has_files() const override { return extras_.has_file(); }
  void write_files() const override { extras_.write_file(); }

 private:
  void describe_device(Run& run, std::int64_t reserved_bytes) const {
    const c10::cuda::CUDAGuard guard(index_);
    const c10::cuda::CUDAStreamCaptureModeGuard beside_captures(cudaStreamCaptureModeRelaxed);
    const cudaDeviceProp& card = *at::cuda::getDeviceProperties(index_);
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    const bool is_virtual = virtual_gpu::control() != nullptr;
    run.device = {.kind = is_virtual ? DeviceKind::virtual_gpu : DeviceKind::cuda,
                  .name = card.name,
                  .capacity_bytes = total_bytes,
                  .compute_capability = card.major * 10 + card.minor,
                  .multiprocessors = card.multiProcessorCount};

    measure_context(run, nvml::format_uuid(std::bit_cast<std::array<unsigned char, 16>>(card.uuid)),
                    static_cast<std::int64_t>(total_bytes - free_bytes), reserved_bytes);
  }

  c10::DeviceIndex index_;
  Device device_;
  Extras extras_;
};

}  // namespace

std::optional<std::int64_t> largest_free_block(int slot) noexcept {
  if (slot == cpu_slot) return std::nullopt;
  try {
    // From 0, LibTorch would count the free memory outside its cache too.
    std::size_t bytes = 1;
    allocator::cacheInfo(static_cast<c10::DeviceIndex>(slot), &bytes);
    return bytes > 1 ? static_cast<std::int64_t>(bytes) : 0;
  } catch (...) {
    return std::nullopt;
  }
}

std::unique_ptr<Backend> make_cuda_backend(const ProfilerOptions& options) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): a number, which is -1 for the current device.
  const int index = options.device.index();
  const int count = std::min<int>(c10::cuda::device_count(), cpu_slot);
  if (count == 0) throw InputError("there is no usable CUDA device to profile");
  if (index >= count) {
    throw InputError(c10::str("there is no CUDA device ", index, ": this process sees ", count));
  }
  return std::make_unique<CudaBackend>(
      index < 0 ? c10::cuda::current_device() : static_cast<c10::DeviceIndex>(index), options);
}

}  // namespace memprof::capture

void memprof::internal::raise_peaks(int device, const Held& more) {
  using capture::all_pools;
  const auto stats = capture::allocator::getDeviceStats(static_cast<c10::DeviceIndex>(device));
  auto& [requested, allocated] = capture::withheld_peaks[device];
  requested = std::max(requested, stats.requested_bytes[all_pools].current + more.requested_bytes);
  allocated = std::max(allocated, stats.allocated_bytes[all_pools].current + more.allocated_bytes);
}
