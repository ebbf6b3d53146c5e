// The tensors of the steps that vLLM runs as it starts, in the order in which it makes them.
#pragma once

#include "models/runtimes/vllm/setup.hpp"

namespace memprof::vllm {

struct StepCost {
  /// The most that is allocated at once.
  std::int64_t peak_bytes = 0;
  /// What one step makes an emptied allocator reserve.
  std::int64_t reserved_bytes = 0;
};

/// The largest of its profiling pass and, where it measures after that, of its warm-up's steps.
StepCost largest_step(const Setup& setup, const ImageTrial& image);

/// What a graph of so many tokens keeps reserved.
std::int64_t graph_pool_bytes(const Setup& setup, std::int64_t tokens);

}  // namespace memprof::vllm
