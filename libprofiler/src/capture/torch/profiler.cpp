// The Profiler of a LibTorch program.
#include "memprof/profiler.hpp"

#include <ATen/core/Tensor.h>
#include <torch/version.h>

#include "base/os/libtorch_check.hpp"
#include "built_with.hpp"
#include "capture/agent.hpp"
#include "capture/session.hpp"
#include "capture/torch/backends.hpp"

namespace memprof {
namespace {

std::unique_ptr<capture::Backend> make_backend(const ProfilerOptions& options) {
  check_linked_libtorch();
  if (options.device.is_cpu()) return capture::make_cpu_backend(options);
  if (options.device.is_cuda()) return capture::make_cuda_backend(options);
  throw InputError("memprof watches the CPU and CUDA devices, not " + options.device.str());
}

}  // namespace

std::unique_ptr<capture::Backend> capture::make_agent_backend(int device) {
  return make_backend({.device = {c10::kCUDA, static_cast<c10::DeviceIndex>(device)}});
}

void capture::describe_library(Profile& profile) {
  profile.environment.libtorch = TORCH_VERSION;
  profile.environment.cuda = MEMPROF_CUDA_VERSION;
  if (profile.runs[0].device.kind == DeviceKind::cpu) {
    profile.notes.emplace_back(
        "CPU tensors from before the Profiler started are counted only if they were tagged.");
  }
  if (MEMPROF_LIBTORCH_IS_UNTESTED != 0) {
    profile.notes.emplace_back(
        "LibTorch " TORCH_VERSION
        " is newer than any that this memprof was tested with. "
        "On a GPU, the peak is checked against LibTorch's own statistics; its split is not.");
  }
}

// Watching a card opens a context on it, so the agent takes only the first.
extern "C" MEMPROF_API void memprof_start_agent() { capture::agent::start(/*most_devices=*/1); }

class [[gnu::visibility("hidden")]] Profiler::Impl : public capture::Session {
  using Session::Session;
};

Profiler::Profiler(ProfilerOptions options)  // NOLINT(performance-unnecessary-value-param)
    : impl_(std::make_unique<Impl>(capture::SessionOptions::of(options), make_backend(options))) {}

Profiler::~Profiler() {
  if (impl_->is_inherited()) std::ignore = impl_.release();
}

void Profiler::tag(const at::Tensor& tensor, Category category) { tag(tensor, role_of(category)); }

void Profiler::tag(const at::Tensor& tensor, Role role) {
  if (impl_->is_inherited()) return;
  if (!tensor.defined() || !tensor.has_storage() || tensor.storage().nbytes() == 0) return;
  const c10::Device device = tensor.device();
  if (!device.is_cpu() && !device.is_cuda()) return;
  if ((device.is_cpu() ? capture::cpu_slot : device.index()) != impl_->slot_index()) return;
  c10::DataPtr& data = tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  const LiveBlock block{.address = reinterpret_cast<std::uintptr_t>(data.get()),
                        .bytes = static_cast<std::int64_t>(tensor.storage().nbytes())};
  impl_->with_recorder([&](Recorder& recorder) {
    // On a card, what is not the allocator's is already in the figure for what is outside it.
    if (!recorder.tag(block.address, role) && device.is_cpu()) {
      capture::watch_cpu_block(data);
      recorder.adopt(block, role);
    }
    recorder.describe_elements(block.address,
                               tensor.is_floating_point() ? 8 * tensor.element_size() : 0);
  });
}

Stats Profiler::stats() const { return impl_->stats(); }

Profile Profiler::snapshot() const { return impl_->snapshot(); }

Profile Profiler::finish() { return impl_->finish(); }

}  // namespace memprof
