// The choices by which programs differ in how they execute one model.
#pragma once

#include "models/architecture/model_spec.hpp"

namespace memprof {

enum class ExpertCopies : std::uint8_t {
  never,
  in_decode,
  when_faster,  ///< By its own estimate for the card.
};

struct ExecutionStyle {
  /// It has fused kernels, and replays a step from a CUDA graph. Else Python launches each
  /// operator.
  bool replays_graphs = false;
  /// It loads a vision tower that no text uses, and takes the FP8 cache that a checkpoint asks for.
  bool is_server = false;
  /// Attention reads grouped KV heads in place. Else SDPA is handed them, and may have no kernel.
  bool shares_kv_heads = false;
  /// It has a fused kernel for attention sinks. Else they make attention eager.
  bool fuses_sinks = false;
  /// It has one for soft-capped scores, or leaves the cap out. Else a cap makes attention eager.
  bool fuses_softcap = false;
  /// Under a mask, a single token's grouped heads become the queries of one. Else KV is repeated.
  bool packs_masked_queries = false;
  /// On a GPU, a later step of a prompt is causal without a mask, and nothing grows with the past.
  bool has_fixed_scratch = false;
  /// It builds a mask for a window that is just full, although that hides nothing.
  bool masks_full_window = false;
  /// Masks, and multimodal rotations, have a copy for each sequence.
  bool spreads_over_batch = false;
  /// So has every rotation and learned position, since each sequence is given its own positions.
  bool positions_each_sequence = false;
  /// A static cache hands attention its whole buffer, and masks the part not yet written.
  bool attends_to_unwritten_cache = false;
  /// But not at the first step, where it cuts the buffer to the prompt.
  bool cuts_cache_at_first = false;
  /// A static cache's masks take in each sequence's padding, so their copies are real.
  bool pads_static_masks = false;
  /// Each layer of a static cache is allocated when it is first written, unless prefill is in
  /// steps.
  bool allocates_cache_late = false;

  /// Latent attention caches the latent, and not every head's keys and values.
  bool caches_latent = false;
  /// And attends to it as it is. Else it expands all of it again at each step.
  bool absorbs_latent = false;
  /// Linear attention solves each chunk's system in one call, and keeps its state in FP32.
  bool solves_chunks = false;
  /// Linear attention updates its state in place, pads nothing and keeps no spare input.
  bool updates_state_in_place = false;
  /// The recurrent state is FP32 where the config asks for that.
  bool honours_state_dtype = false;

  /// When a step on a GPU copies each token's experts.
  ExpertCopies copies_experts = ExpertCopies::never;
  /// Experts' outputs go back to the tokens' order before they are weighed, and not after.
  bool weighs_experts_last = false;
  /// It expands a quantised checkpoint for which it has no kernel.
  bool expands_stored_weights = false;
};

/// What vLLM, SGLang and TensorRT-LLM have in common.
inline constexpr ExecutionStyle serving_style = {.replays_graphs = true,
                                                 .is_server = true,
                                                 .shares_kv_heads = true,
                                                 .fuses_sinks = true,
                                                 .fuses_softcap = true,
                                                 .has_fixed_scratch = true,
                                                 .caches_latent = true,
                                                 .absorbs_latent = true,
                                                 .updates_state_in_place = true,
                                                 .honours_state_dtype = true};

inline bool has_fp32_state(const LinearAttentionSpec& layer, const ExecutionStyle& style) {
  return style.solves_chunks || (style.honours_state_dtype && layer.fp32_server_state);
}

}  // namespace memprof
