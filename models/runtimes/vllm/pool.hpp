// vLLM's paged cache: one pool of equal blocks, which groups of like layers share.
#pragma once

#include "models/runtimes/vllm/weights.hpp"

namespace memprof::vllm {

struct Paging {
  std::int64_t block_tokens = 0;
  std::int64_t block_bytes = 0;
  /// What one user takes at the full context.
  std::int64_t blocks_a_user = 0;
  /// The pages of a block, where they are alike. Else 0.
  std::int64_t block_pages = 0;
};

/// The workload's `prefill_chunk` must be set.
Paging paging_of(const Shard& model, const Workload& workload);

bool caches_prefixes(const ModelSpec& model, const RunnerOptions& options);

}  // namespace memprof::vllm
