// How each runtime runs a model. Code asks for a trait, and never which runtime it is.
#pragma once

#include "memprof/workload.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

/// A trait that a row leaves out is false.
struct RuntimeTraits {
  /// What a report says that it assumes.
  const char* description;
  /// The release that the row was checked against. Null where it stands for no one program.
  const char* version = nullptr;
  /// Its batch is concurrent users, each of whom holds the whole context.
  bool serves_users = false;

  /// Attention reads grouped KV heads in place. Else SDPA is handed them, and may have no kernel.
  bool shares_kv_heads = false;
  /// It has a fused kernel for attention sinks. Else they make attention eager.
  bool fuses_sinks = false;
  /// It builds a mask for a window that is just full, although that hides nothing.
  bool masks_full_window = false;
  /// Masks, and multimodal rotations, have a copy for each sequence.
  bool spreads_over_batch = false;
  /// A static cache hands attention its whole buffer, and masks the part not yet written.
  bool attends_to_unwritten_cache = false;

  /// Latent attention caches the latent, and not every head's keys and values.
  bool caches_latent = false;
  /// Linear attention updates its state in place, pads nothing and keeps no spare input.
  bool updates_state_in_place = false;
  /// The recurrent state is FP32 where the config asks for that.
  bool honours_state_dtype = false;

  /// On a GPU, decode copies each token's experts.
  bool copies_experts = false;
  /// It expands a quantised checkpoint for which it has no kernel.
  bool expands_stored_weights = false;
};

const RuntimeTraits& traits_of(const RunnerOptions& options);

/// The attention that runs, which is not always the one that was asked for.
Attention attention_used(const ModelSpec& model, const RunnerOptions& options);

/// Whether SDPA is handed fewer KV heads than query heads.
bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options);

}  // namespace memprof
