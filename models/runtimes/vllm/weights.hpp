// A model as vLLM loads it on one GPU.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof::vllm {

/// Compute capabilities at which its kernels change.
inline constexpr std::int64_t ampere = 80;
inline constexpr std::int64_t ada = 89;
inline constexpr std::int64_t hopper = 90;
inline constexpr std::int64_t blackwell = 100;

struct Version {
  std::string_view name;
  /// It sizes its pool after its warm-up and its graphs, and not from a profiling pass before them.
  bool measures_after_warm_up = false;
  /// Model Runner V2 counts each sequence's tokens on the card, warms up a prompt's
  /// log-probabilities, ends its RoPE tables at the context, and has other kernels for experts on
  /// Hopper.
  bool has_runner_v2 = false;
  /// CacheConfig's defaults: its share of the card, and the tokens of a page.
  double utilization = 0;
  std::int64_t block_tokens = 0;
  /// The steps whose tokens a window must hold besides its own.
  std::int64_t steps_in_flight = 0;
  /// Whether a recurrent model has the prefix cache by default. Its state then takes three pages
  /// and not one: with a copy, and a checkpoint of the prompt (MambaManager).
  bool caches_recurrent_prefixes = false;
};

inline constexpr auto versions = std::to_array<Version>(
    {{.name = "0.35",
      .measures_after_warm_up = true,
      .has_runner_v2 = true,
      .utilization = 1,
      .block_tokens = 64,
      .steps_in_flight = 2,
      .caches_recurrent_prefixes = true},
     {.name = "0.19", .utilization = 0.9, .block_tokens = 16, .steps_in_flight = 1}});
inline const Version& version_of(const RunnerOptions& options) {
  return versions.at(version_index(options));
}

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

  Dtype floats() const { return float_dtype(share, dtype); }
  std::int64_t float_bytes() const { return float_bytes_of(floats()); }
  bool is_mxfp4(const ExpertsSpec& experts) const {
    return dtype == Dtype::stored &&
           experts.stacked.output.storage.value_or(Storage{}).layout == Layout::mxfp4;
  }
};

/// Whether that checkpoint gives that dtype. vLLM quantises to FP8 itself, and to nothing else.
inline bool loads_as(const ModelSpec& model, Dtype dtype) {
  if (model.stored) return dtype == Dtype::stored || !is_quantized(dtype);
  return dtype != Dtype::int8 && dtype != Dtype::int4;
}

/// Empty if vLLM has one for that model on a card of that compute capability.
std::string why_no_fp8_cache(const ModelSpec& model, const RunnerOptions& options,
                             std::int64_t capability);

/// Throws as shard does.
Shard load_shard(const ModelSpec& model, const Workload& workload, const Gpu& gpu);

}  // namespace memprof::vllm
