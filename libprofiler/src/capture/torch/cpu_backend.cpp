// Watches the CPU by wrapping LibTorch's allocator.
#include <c10/core/CPUAllocator.h>

#include "base/os/host.hpp"
#include "capture/slots.hpp"
#include "capture/thread_context.hpp"
#include "capture/torch/backends.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"

namespace memprof::capture {
namespace {

class WatchedAllocator final : public c10::Allocator {
 public:
  static void install() {
    // Never removed: tensors hold its deleter for as long as they live.
    static c10::Allocator* const instance = [] {
      inner = c10::GetCPUAllocator();
      inner_delete = inner->raw_deleter();
      if (inner_delete == nullptr) {
        throw InputError(
            "the program has replaced LibTorch's CPU allocator with one that has no "
            "raw_deleter, which memprof cannot watch");
      }
      auto* watched = new WatchedAllocator;
      c10::SetCPUAllocator(watched, /*priority=*/255);
      return watched;
    }();
    if (c10::GetCPUAllocator() != instance) {
      throw InputError("the program has replaced memprof's CPU allocator, so it cannot be watched");
    }
  }

  c10::DataPtr allocate(std::size_t size) override {
    const auto bytes = static_cast<std::int64_t>(size);
    void* data = nullptr;
    try {
      data = inner->raw_allocate(size);
    } catch (const c10::Error&) {
      record(cpu_slot, [&](Recorder& r) { r.out_of_memory(bytes, thread_context().phase); });
      announce_out_of_memory(cpu_slot);
      throw;
    }
    if (data != nullptr) {
      record(cpu_slot, [&](Recorder& r) {
        r.allocate(reinterpret_cast<std::uintptr_t>(data), bytes, origin_in(cpu_slot));
      });
    }
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  /// Makes a block from before `install` report its release. One with a deleter of its own, as from
  /// from_blob, cannot, and counts as live to the end.
  static void watch(c10::DataPtr& data) {
    static_cast<void>(data.compare_exchange_deleter(inner_delete, &release));
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    inner->copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    record(cpu_slot, [&](Recorder& r) { r.free(reinterpret_cast<std::uintptr_t>(data)); });
    inner_delete(data);
  }

  static inline c10::Allocator* inner = nullptr;
  static inline c10::DeleterFnPtr inner_delete = nullptr;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(bool wants_trace) : wants_trace_(wants_trace) { WatchedAllocator::install(); }

  int slot() const override { return cpu_slot; }
  Device device() const override { return device_; }
  std::optional<AllocatorState> restart() override { return std::nullopt; }

  std::optional<std::int64_t> describe(Run& run) const override {
    run.memory.peak_allocated_bytes = run.memory.peak_bytes;
    explain(run, {"peak_reserved_bytes"}, "LibTorch keeps no cache of CPU memory");
    explain(run, {"outside_allocator_bytes", "footprint_bytes"},
            "only tensors are measured on the CPU");
    if (wants_trace_) explain(run, {"trace"}, "CUPTI traces only GPUs");
    return std::nullopt;
  }

 private:
  bool wants_trace_;
  Device device_ = {
      .kind = DeviceKind::cpu, .name = cpu_name(), .capacity_bytes = available_host_bytes()};
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const ProfilerOptions& options) {
  if (!options.torch_snapshot_path.empty()) {
    throw InputError(
        "torch_snapshot_path needs a CUDA device: LibTorch keeps no history of the CPU");
  }
  return std::make_unique<CpuBackend>(options.trace_kernels);
}

void watch_cpu_block(c10::DataPtr& data) { WatchedAllocator::watch(data); }

}  // namespace memprof::capture
