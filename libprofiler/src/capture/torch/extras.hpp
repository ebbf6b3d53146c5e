// What a Profiler may record of a CUDA device beside its memory: kernels, and LibTorch's history.
#pragma once

#include "capture/torch/cupti_tracer.hpp"
#include "capture/torch/torch_history.hpp"
#include "memprof/profiler.hpp"

namespace memprof::capture {

/// Its methods are a Backend's.
class Extras {
 public:
  /// Throws InputError for a path that it cannot write.
  explicit Extras(const ProfilerOptions& options);

  void start(int device);
  void describe(Run& run) const;
  void stop(Run& run, const Recorder& recorder);
  bool has_file() const { return !snapshot_path_.empty(); }
  void write_file() const;

 private:
  void start_tracing(int device);

  bool traces_kernels_;
  std::filesystem::path snapshot_path_;
  std::optional<CuptiTracer> tracer_;
  std::string no_trace_reason_;
  std::optional<TorchHistory> history_;
  std::string pickle_;
};

}  // namespace memprof::capture
