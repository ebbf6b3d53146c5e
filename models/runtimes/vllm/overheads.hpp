// What vLLM holds besides its weights and its pool.
#pragma once

#include "models/runtimes/vllm/stages.hpp"

namespace memprof::vllm {

struct Overheads {
  /// The tensors of its largest step, or of its sampler.
  std::int64_t step_bytes = 0;
  /// What such a step makes the allocator reserve, where vLLM measures that.
  std::int64_t reserved_bytes = 0;
  /// What Inductor holds as it times its kernels, where none are cached and vLLM counts it.
  std::int64_t compiling_bytes = 0;
  /// What its kernels keep in PyTorch's allocator, and what comes with its graphs.
  std::int64_t workspace_bytes = 0;
  std::int64_t graph_pool_bytes = 0;
  /// As Memory's.
  std::map<std::string, std::int64_t> outside_parts;
  /// The part of all that which it holds before it first looks at the card, and so never counts.
  std::int64_t at_start_bytes = 0;
  /// A part whose rules no real start has been held to, or empty.
  std::string unchecked;
};

/// The workload's options must have vLLM's defaults.
Overheads overheads_of(const Pipeline& pipeline, const Stage& stage, const Workload& workload,
                       const Gpu& gpu);

}  // namespace memprof::vllm
