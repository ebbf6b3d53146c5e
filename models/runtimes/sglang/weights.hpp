// All that SGLang loads on one GPU of each stage: its layers, a draft, and slots for adapters.
#pragma once

#include "models/runtimes/sglang/settings.hpp"

namespace memprof::sglang {

struct Stage {
  ModelSpec share;
  /// With the adapters' slots.
  std::int64_t weights_bytes = 0;
  bool is_last = true;
};

struct Loaded {
  /// Every layer, as one GPU of its stage has it.
  ModelSpec whole;
  /// For its times.
  ModelSpec timed;
  Dtype dtype = Dtype::bf16;
  Dtype floats = Dtype::bf16;
  std::vector<Stage> stages;
  /// The model's own, whatever share of it a GPU has.
  std::int64_t vocabulary = 0;

  /// What the weights leave unused in the allocator's segments, which SGLang sees as taken.
  std::int64_t stranded_bytes = 0;
  /// Where it quantises: the largest stage's weights before that. Else 0.
  std::int64_t unquantised_bytes = 0;

  ModelSpec draft;
  std::int64_t draft_bytes = 0;
  /// The draft's own embedding and head, which it gives up for the model's once the pool is sized.
  std::int64_t lent_bytes = 0;
  /// Whether the pool's budget allows for the draft's cache. Otherwise that comes on top.
  bool budgets_draft = false;
};

/// Throws InputError.
Loaded load(const ModelSource& model, const std::optional<ModelSource>& draft,
            const Workload& workload, const Gpu& gpu);

inline bool has_adapters(const RunnerOptions& options) {
  return is_set(options, "enable-lora") || options.settings.contains("lora-paths");
}

}  // namespace memprof::sglang
