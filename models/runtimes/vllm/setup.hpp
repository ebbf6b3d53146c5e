// Which kernels vLLM chooses for a model on a card, where that changes its memory.
#pragma once

#include "models/runtimes/vllm/stages.hpp"

namespace memprof::vllm {

inline constexpr std::int64_t fp32_bytes = 4;

/// What the rules for one GPU go by.
struct Setup {
  /// The workload's options must have vLLM's defaults.
  Setup(const Pipeline& pipeline, const Stage& stage, const Workload& workload, const Gpu& gpu);

  const Stage& stage;
  const ModelSpec& model;
  const RunnerOptions& options;
  const Version& version;
  std::int64_t capability;
  std::int64_t context;
  std::int64_t floats;
  /// Of its largest step.
  std::int64_t tokens;
  std::int64_t sequences;
  /// The tokens that a sequence has in a step of decode: its own, and the draft's.
  std::int64_t decoded;
  /// The whole model's.
  std::int64_t vocabulary;
  bool has_runner_v2;
  bool has_graphs;
  bool has_transformers_layers;
  /// For attention that is not latent.
  bool has_flashinfer;

  /// The largest of `bytes(layer)`.
  std::int64_t widest(auto bytes) const {
    std::int64_t most = 0;
    for (const LayerSpec& layer : model.layers) most = std::max<std::int64_t>(most, bytes(layer));
    return most;
  }
  bool is_blackwell() const { return capability / 10 == blackwell / 10; }
  /// Whether one kernel routes and multiplies, with tensors of its own and no lasting workspace:
  /// TRT-LLM's; or on Hopper, Triton's for MXFP4 and CuTe DSL's for floats.
  bool has_monolithic(const ExpertsSpec& experts) const {
    const bool is_plain = stage.loaded.dtype != Dtype::stored || !experts.stacked.output.storage;
    return is_blackwell() || (capability == hopper && (stage.loaded.is_mxfp4(experts) ||
                                                       (is_plain && version.has_cute_experts)));
  }
  /// The tokens of a long past that latent attention expands at once.
  std::int64_t expanded_tokens() const;
};

}  // namespace memprof::vllm
