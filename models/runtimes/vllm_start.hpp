// What vLLM holds once it has started, by rule. docs/vllm.md has the rules.
#pragma once

#include "models/runtimes/vllm_pool.hpp"

namespace memprof {

/// A pool by these rules can be off by this much.
inline constexpr std::int64_t vllm_pool_error_bytes = 384 << 20;

struct VllmStart {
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
  /// The least with which it starts: that, or a block for each sequence of a recurrent model.
  std::int64_t least_pool_bytes = 0;
  /// At the full context: the "maximum concurrency" of its log.
  double pool_users = 0;
  /// Why it would not start, and which flag to change. Empty if it would.
  std::string refusal;
  /// Whether that is for the size of the pool alone.
  bool lacks_pool = false;
  /// Set where the rules follow its source alone, with no real start to hold them to.
  std::string caveat;
  /// Set where its last warm-up has less to spare than it takes, so that fragments can fail it.
  std::optional<double> safer_utilization;

  /// Those that it serves at once. 0 if it would not start.
  std::int64_t users() const;
};

/// `options`, with the defaults of `vllm serve` on that card.
RunnerOptions vllm_defaults(const Workload& workload, const Gpu& gpu);

/// The workload's context is max_model_len, and its batch is ignored.
VllmStart start_vllm(const VllmModel& model, Workload workload, const Gpu& gpu);

/// The flags of `vllm serve` that follow its model.
std::vector<std::string> vllm_flags(const VllmModel& model, const Workload& workload);

}  // namespace memprof
