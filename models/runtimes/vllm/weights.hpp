// A model as vLLM loads it on one GPU.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/runtimes/options.hpp"
#include "models/runtimes/vllm/versions.hpp"
#include "profile/runs.hpp"

namespace memprof::vllm {

/// Compute capabilities at which its kernels change.
inline constexpr std::int64_t ampere = 80;
inline constexpr std::int64_t ada = 89;
inline constexpr std::int64_t hopper = 90;
inline constexpr std::int64_t blackwell = 100;

/// The workload's context, unless its command starts the server for a longer one.
inline std::int64_t max_model_len(const Workload& workload) {
  return counted_setting(workload.options, "max-model-len").value_or(workload.context);
}

struct Shard {
  /// One GPU's. Where the dtype that was asked for is quantised, it is stored as vLLM would.
  ModelSpec share;
  /// Dtype::stored for those. A card without BF16 gets FP16, or FP32 where that overflows.
  Dtype dtype = Dtype::bf16;
  /// What vLLM's log says that loading took.
  std::int64_t weights_bytes = 0;
  /// Why vLLM would not load it. Empty if it would.
  std::string refusal;
  /// A recurrent layer keeps a state for each token that a draft guesses.
  std::int64_t draft_tokens = 0;

  Dtype floats() const { return float_dtype(share, dtype); }
  std::int64_t float_bytes() const { return float_bytes_of(floats()); }
  bool is_mxfp4(const ExpertsSpec& experts) const {
    return dtype == Dtype::stored &&
           experts.stacked.output.storage.value_or(Storage{}).layout == Layout::mxfp4;
  }
};

/// Empty if vLLM has one for that model on a card of that compute capability.
std::string why_no_fp8_cache(const ModelSpec& model, const RunnerOptions& options,
                             std::int64_t capability);

/// Shard::weights_bytes, for a part of what was loaded.
std::int64_t weights_bytes_of(const Shard& loaded, const Workload& workload, const Gpu& gpu);

/// Throws as shard does.
Shard load_shard(const ModelSpec& model, const Workload& workload, const Gpu& gpu);

}  // namespace memprof::vllm
