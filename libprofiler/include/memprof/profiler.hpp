// Measures where one device's memory goes in a LibTorch program.
//
//   memprof::Profiler profiler({.device = at::kCUDA, .label = "my-server"});
//   { memprof::Scope scope(memprof::Category::weights); model = load(); }
//   { memprof::Phase phase("prefill", prompt_tokens); model.forward(prompt); }
//   profiler.finish().save("profile.json");
#pragma once

#ifdef MEMPROF_WITHOUT_LIBTORCH
#include "memprof/cuda_profiler.hpp"
#else

#include <c10/core/Device.h>

#include <chrono>
#include <concepts>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>

#include "memprof/error.hpp"
#include "memprof/export.hpp"
#include "memprof/profile.hpp"
#include "memprof/scope.hpp"
#include "memprof/stats.hpp"

namespace at {
class Tensor;
}

namespace memprof {

struct ProfilerOptions {
  /// The CPU or a CUDA device. Without an index, the current one.
  c10::Device device = c10::kCUDA;
  /// Pairs this run with the same one in another profile.
  std::string label{};
  /// If set, the profile is saved here every `save_interval`, on running out of memory, and at the
  /// end. Each save replaces the file in one step, so the last one survives even SIGKILL.
  std::filesystem::path save_path{};
  std::chrono::milliseconds save_interval = std::chrono::minutes(1);
  /// Where the profile is saved on running out of memory, before LibTorch throws, if there is no
  /// `save_path`. Empty is nowhere.
  std::filesystem::path post_mortem_path = "memprof-oom.json";
  /// If set, finish() writes PyTorch's own snapshot here, for pytorch.org/memory_viz. This turns on
  /// LibTorch's memory history, which takes a stack trace at every event. CUDA only.
  std::filesystem::path torch_snapshot_path{};
  /// Also traces kernels, copies and driver allocations through CUPTI, by phase and region. This
  /// slows the program and keeps every record in memory, so use it for a short pass of its own.
  bool trace_kernels = false;
  /// Takes the call stack of each allocation, so that a profile names lines. Build with -g for
  /// those.
  bool stacks = true;
};

/// One Profiler can watch a device at a time; use one for each GPU. Its methods may be called from
/// any thread.
class MEMPROF_API Profiler {
 public:
  /// Starts at once. On a CUDA device this **resets LibTorch's peak statistics**, and counts the
  /// tensors that already exist as `other`. On the CPU those are counted only once they are tagged.
  /// Throws InputError for a device, an allocator or a LibTorch that it cannot watch, and for a
  /// path that it cannot write.
  explicit Profiler(ProfilerOptions options = {});
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  /// Finishes if that has not been done, and reports a failed save on stderr.
  ~Profiler();

  /// Gives a category to the storage of a tensor that already exists. This corrects the split at
  /// the peak, but a category's own high-water mark and the timeline change only from now on. A
  /// tensor on another device is ignored.
  void tag(const at::Tensor& tensor, Category category);
  void tag(const at::Tensor& tensor, Role role);

  /// Tags each tensor of a list, or the parameters and buffers of a torch::nn::Module, a
  /// TorchScript module or a pointer to one.
  template <class Tensors = std::initializer_list<at::Tensor> >
    requires(!std::derived_from<Tensors, at::Tensor>)
  void tag(const Tensors& tensors, Role role) {
    if constexpr (requires { tensors.parameters(); }) {
      tag(tensors.parameters(), role);
      tag(tensors.buffers(), role);
    } else if constexpr (requires { tensors->parameters(); }) {
      tag(*tensors, role);
    } else {
      for (const at::Tensor& tensor : tensors) tag(tensor, role);
    }
  }
  template <class Tensors = std::initializer_list<at::Tensor> >
    requires(!std::derived_from<Tensors, at::Tensor>)
  void tag(const Tensors& tensors, Category category) {
    tag(tensors, role_of(category));
  }

  /// Takes one lock and calls nothing in LibTorch or CUDA, so it can serve a metrics endpoint.
  Stats stats() const;

  /// The profile so far. The Profiler goes on.
  Profile snapshot() const;

  /// Stops, writes the files that the options name, and returns a profile of one run. Later calls
  /// return the same profile. Throws RunError if a file cannot be written.
  Profile finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace memprof

#endif
