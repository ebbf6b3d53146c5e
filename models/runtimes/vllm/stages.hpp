// All that vLLM loads on one GPU of each stage of its pipeline: its layers, a draft and adapters.
#pragma once

#include "models/runtimes/pooled/companions.hpp"
#include "models/runtimes/vllm/images.hpp"
#include "models/runtimes/vllm/weights.hpp"

namespace memprof::vllm {

/// Its --speculative-config.
struct Speculation {
  pooled::Drafter drafter = pooled::Drafter::none;
  /// Guessed in a step, for each sequence.
  std::int64_t tokens = 0;
  /// Empty unless it needs a checkpoint of its own.
  std::string model;
  /// Whether the command leaves the method to the draft's config.
  bool is_inferred = false;
};
/// Throws InputError.
Speculation speculation_of(const RunnerOptions& options);

struct Stage {
  /// The last stage's layers end with the draft's.
  Shard loaded;
  bool is_first = true;
  bool is_last = true;
  std::int64_t draft_layers = 0;
};

struct Pipeline {
  /// Every layer of the model, with the reason why vLLM would not load it, if any.
  Shard whole;
  /// The same with the draft's, which share the pool.
  Shard cached;
  /// For its times. Each GPU reads as many experts' bytes as if they were sliced.
  ModelSpec timed;
  ModelSpec draft;
  std::vector<Stage> stages;
  Tower tower;
  std::int64_t draft_tokens = 0;
};

/// Throws InputError.
Pipeline load_pipeline(const ModelSource& model, const std::optional<ModelSource>& draft,
                       const Workload& workload, const Gpu& gpu);

/// LoRAConfig's slots and rank. Both are 0 without --enable-lora.
std::pair<std::int64_t, std::int64_t> adapter_slots(const RunnerOptions& options);

}  // namespace memprof::vllm
