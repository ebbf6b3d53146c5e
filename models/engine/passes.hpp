// The passes over a loaded model. Only the first counts for memory, and only the second for time.
#pragma once

#include <functional>
#include <optional>

#include "memprof/run.hpp"
#include "models/decoder/decoder.hpp"

namespace memprof::runner {

using StepCallback = std::function<void(const std::string&)>;

struct Subject {
  const ModelSpec& spec;
  const Workload& workload;
  decoder::Loader loader;
  const StepCallback& on_step;
  /// For the memory pass.
  bool replays_layers = false;
  /// Set by measure_memory, unless loading failed.
  std::optional<decoder::Decoder> model;
};

/// Loads the model and generates once, under a Profiler. Out of memory is a result.
Run measure_memory(Subject& subject);

/// One pass to warm up and `repeats` timed ones, with NVML watching a GPU.
void measure_time(const Subject& subject, std::int64_t repeats, Run& run);

/// One pass under CUPTI.
void trace_kernels(const Subject& subject, Run& run);

}  // namespace memprof::runner
