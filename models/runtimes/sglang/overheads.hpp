// What SGLang holds besides its weights and its pools. Most of it comes after the pools are sized,
// from the share of the card that --mem-fraction-static leaves.
#pragma once

#include "models/runtimes/sglang/pools.hpp"

namespace memprof::sglang {

/// What the driver holds when SGLang first looks at the card, and once the weights are loaded.
struct EarlyCosts {
  std::int64_t at_start_bytes = 0;
  std::int64_t loaded_bytes = 0;
  /// As Memory's outside_parts, once it runs, but for the graphs.
  std::map<std::string, std::int64_t> parts;
};
EarlyCosts early_costs(const ModelSpec& model, const Settings& settings,
                       const RunnerOptions& options, const Gpu& gpu);

struct Overheads {
  /// Its tables, its kernels' buffers and its graphs' tensors, in PyTorch's allocator.
  std::int64_t workspace_bytes = 0;
  /// The tensors of its largest prefill step.
  std::int64_t step_bytes = 0;
  /// What the driver takes for the graphs.
  std::int64_t graph_bytes = 0;
};
Overheads overheads_of(const Loaded& loaded, const Stage& stage, const Settings& settings,
                       const Pools& pools, const RunnerOptions& options, const Gpu& gpu);

}  // namespace memprof::sglang
