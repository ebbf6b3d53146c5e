// What vLLM holds once it has started, by rule. docs/runtimes/vllm.md has the rules.
#pragma once

#include "models/runtimes/pooled/start.hpp"
#include "models/runtimes/vllm/stages.hpp"

namespace memprof::vllm {

struct Start : pooled::Start {
  /// The largest share of the card with which it starts safely.
  double largest_utilization = 0;
  /// For a recurrent model: the sequences for which the pool surely has a block.
  std::optional<std::int64_t> most_sequences;
};

/// The workload's options must have vLLM's defaults. Its batch is ignored.
Start start_by_rule(const Pipeline& pipeline, const Workload& workload, const Gpu& gpu);

}  // namespace memprof::vllm
