// How each runtime runs a model. Code asks for a trait, and never which runtime it is.
#pragma once

#include <string_view>

#include "memprof/workload.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

enum class ExpertCopies : std::uint8_t {
  never,
  in_decode,
  when_faster,  ///< By its own estimate for the card.
};

/// A trait that a row leaves out is false.
struct RuntimeTraits {
  Runtime runtime;
  /// The release that the row was checked against. Empty where it stands for no one program.
  std::string_view version;
  /// For a verdict, and for the list of what a report assumes.
  const char* name;
  const char* description;
  /// Its batch is concurrent users, each of whom holds the whole context.
  bool serves_users = false;
  /// It has fused kernels, and replays a step from a graph. Else Python launches each operator.
  bool replays_graphs = false;
  /// Its memory is worked out by rules, and no model is run.
  bool follows_rules = false;
  /// Its model is a GGUF file, whose layers it divides between the GPU and the host.
  bool reads_gguf = false;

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

  /// It gives a paged pool the memory that its start leaves. The rest is for such a runtime.
  bool sizes_pool = false;
  /// It does so after its warm-up and its graphs, and not from a profiling pass before them.
  bool measures_after_warm_up = false;
  /// It counts each sequence's tokens on the card, warms up a prompt's log-probabilities, ends its
  /// tables of rotations at the context, and has other kernels for experts on Hopper.
  bool has_later_runner = false;
  /// The defaults: its share of the card, and the tokens of a page.
  double utilization = 0;
  std::int64_t block_tokens = 0;
  /// The steps whose tokens a window must hold besides its own.
  std::int64_t steps_in_flight = 0;
  /// What a user takes for a recurrent state: with the prefix cache, a copy and a checkpoint of
  /// the prompt too (vLLM's MambaManager).
  std::int64_t state_pages = 0;
};

/// Throws InputError for a version that has no row.
const RuntimeTraits& traits_of(const RunnerOptions& options);

/// With every default filled in, and the version as its row has it: 5.9.0 is 5.9. Throws
/// InputError.
RunnerOptions settled(RunnerOptions options);

/// As "Transformers 5.27". It also takes a version that only a later memprof knows.
std::string runtime_name(const RunnerOptions& options);
/// The same for a list of assumptions.
const char* runtime_description(const RunnerOptions& options);

/// Whatever the version.
inline bool sizes_pool(const RunnerOptions& options) {
  return traits_of({.runtime = options.runtime}).sizes_pool;
}

inline bool loads_vision(const ModelSpec& model, const RunnerOptions& options) {
  return !model.has_text_class || traits_of(options).serves_users;
}

/// The attention that runs, which is not always the one that was asked for.
Attention attention_used(const ModelSpec& model, const RunnerOptions& options);

inline bool has_fp32_state(const LinearAttentionSpec& layer, const RunnerOptions& options) {
  const RuntimeTraits& runtime = traits_of(options);
  return runtime.solves_chunks || (runtime.honours_state_dtype && layer.fp32_server_state);
}

/// Whether SDPA is handed fewer KV heads than query heads.
bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options);

}  // namespace memprof
