// A model as vLLM loads it on one GPU.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/architecture/model_spec.hpp"
#include "profile/runs.hpp"

namespace memprof {

/// Compute capabilities at which its kernels change.
inline constexpr std::int64_t ampere = 80;
inline constexpr std::int64_t ada = 89;
inline constexpr std::int64_t hopper = 90;

struct VllmModel {
  /// One GPU's. Where the dtype that was asked for is quantised, it is stored as vLLM would.
  ModelSpec share;
  /// Dtype::stored for those. A card without BF16 gets FP16, or FP32 where that overflows.
  Dtype dtype = Dtype::bf16;
  /// What vLLM's log says that loading took.
  std::int64_t weights_bytes = 0;
  /// Why vLLM would not load it. Empty if it would.
  std::string refusal;

  Dtype floats() const { return float_dtype(share, dtype); }
  std::int64_t float_bytes() const { return floats() == Dtype::fp32 ? 4 : 2; }
  bool is_mxfp4(const ExpertsSpec& experts) const {
    return dtype == Dtype::stored &&
           experts.stacked.output.storage.value_or(Storage{}).layout == Layout::mxfp4;
  }
};

/// Whether that checkpoint gives that dtype. vLLM quantises to FP8 itself, and to nothing else.
inline bool vllm_loads_as(const ModelSpec& model, Dtype dtype) {
  if (model.stored) return dtype == Dtype::stored || !is_quantized(dtype);
  return dtype != Dtype::int8 && dtype != Dtype::int4;
}

/// Empty if vLLM has one for that model on a card of that compute capability.
std::string why_no_fp8_cache(const ModelSpec& model, const RunnerOptions& options,
                             std::int64_t capability);

/// Throws as shard does.
VllmModel load_in_vllm(const ModelSpec& model, const Workload& workload, const Gpu& gpu);

}  // namespace memprof
