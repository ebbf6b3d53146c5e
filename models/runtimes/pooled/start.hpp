// What a server holds once it has started and has given the rest to its pool, by rule.
#pragma once

#include <functional>
#include <memory>

#include "hardware/catalogue.hpp"
#include "models/runtimes/timing/serving.hpp"

namespace memprof::pooled {

/// Its sizes are those of the GPU that limits the pool, and its users those of one replica.
struct Start {
  /// With the engine's defaults for the card. `prefill_chunk` is the tokens of a step, and
  /// `max_num_seqs` the requests that run at once.
  RunnerOptions options;
  /// For its times, but for the workload. And the dtype that it was loaded in.
  Serving serving;
  Dtype dtype = Dtype::bf16;

  /// With a draft's and the adapters'.
  std::int64_t weights_bytes = 0;
  /// The tensors of its largest step.
  std::int64_t activation_bytes = 0;
  /// What its kernels and graphs keep in PyTorch's allocator.
  std::int64_t workspace_bytes = 0;
  /// As Memory's.
  std::map<std::string, std::int64_t> outside_parts;
  /// In whole blocks. What it would come to, where that is too little, may be negative.
  std::int64_t pool_bytes = 0;
  /// That of a later start, if that is larger for what the first has compiled.
  std::int64_t later_pool_bytes = 0;
  /// By so much the rules can miss that.
  std::int64_t error_bytes = 0;
  /// What one user takes of it at the full context.
  std::int64_t user_bytes = 0;
  /// The least with which it starts.
  std::int64_t least_pool_bytes = 0;
  /// At the full context: the "maximum concurrency" of vLLM's log.
  double pool_users = 0;

  /// Why it would not start, and which flag to change. Empty if it would.
  std::string refusal;
  /// Whether that is for the size of the pool alone.
  bool lacks_pool = false;
  /// One with the code "too_close" makes that the verdict.
  std::vector<Finding> findings;
  /// For the profile, such as the defaults that it took.
  std::vector<std::string> notes;
};

/// For one thread. `card` may be smaller than the one that the rules were made for, whose defaults
/// still hold. The workload's batch is ignored.
using Rules = std::function<Start(const Workload& workload, const Gpu& card)>;

}  // namespace memprof::pooled
