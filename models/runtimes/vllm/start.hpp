// What vLLM holds once it has started, by rule. docs/runtimes/vllm.md has the rules.
#pragma once

#include "models/runtimes/vllm/pool.hpp"

namespace memprof::vllm {

/// A pool by these rules can be off by this much.
inline constexpr std::int64_t pool_error_bytes = 384 << 20;

struct Start {
  /// With vLLM's defaults for the card.
  RunnerOptions options;
  /// The tensors of its largest step.
  std::int64_t activation_bytes = 0;
  /// What its kernels and graphs keep in PyTorch's allocator.
  std::int64_t workspace_bytes = 0;
  /// As Memory's.
  std::map<std::string, std::int64_t> outside_parts;
  /// In whole blocks. What it would come to, where that is too little, may be negative.
  std::int64_t pool_bytes = 0;
  /// What one user takes of it at the full context.
  std::int64_t user_bytes = 0;
  /// The least with which it starts: one request of max_model_len, or a block for each sequence of
  /// a recurrent model.
  std::int64_t least_pool_bytes = 0;
  /// At the full context: the "maximum concurrency" of its log.
  double pool_users = 0;
  /// Why it would not start, and which flag to change. Empty if it would.
  std::string refusal;
  /// Whether that is for the size of the pool alone.
  bool lacks_pool = false;
  /// Set where the rules follow its source alone, with no real start to hold them to.
  std::string caveat;
  /// Whether its last warm-up has less to spare than it takes, so that fragments can fail it.
  bool is_warm_up_tight = false;

  /// The largest share of the card with which it starts safely.
  double largest_utilization = 0;
  /// For a recurrent model: the sequences for which the pool surely has a block.
  std::optional<std::int64_t> most_sequences;

  /// Those that it serves at once. 0 if it would not start.
  std::int64_t users() const;
};

/// `options`, with the defaults of `vllm serve` on that card.
RunnerOptions with_defaults(const Workload& workload, const Gpu& gpu);

/// The workload's batch is ignored.
Start start_by_rule(const Shard& model, Workload workload, const Gpu& gpu);

}  // namespace memprof::vllm
