// What the hook learns of a Python program under `exec`, on which advice rests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace memprof {

/// DeepSpeed's settings.
struct Zero {
  /// From 1 on a rank has its shard of the optimiser's state, from 2 of the gradients, and at 3 of
  /// the weights.
  std::int64_t stage = 0;
  bool offloads_optimizer = false;
  bool offloads_parameters = false;
  /// reduce_bucket_size
  std::int64_t bucket_elements = 0;
  /// The most that one call of the optimiser updates.
  std::int64_t sub_group_elements = 0;
};

/// How a trainer such as GRPO's makes the completions that it learns from.
struct Rollouts {
  /// Those that this rank generates at once, and those of one prompt.
  std::int64_t sequences = 0;
  std::int64_t per_prompt = 0;
  /// The most tokens of one.
  std::int64_t completion_tokens = 0;
  /// Of a frozen copy of the model, for the KL term.
  std::int64_t reference_bytes = 0;
};

/// How a Python program under `exec` trains. A count that could not be seen is 0.
struct Training {
  /// Its class, or several joined by commas.
  std::string optimizer;
  std::int64_t steps = 0;
  /// The sequences and the tokens of the largest forward pass.
  std::int64_t micro_batch = 0;
  std::int64_t tokens = 0;
  /// The processes that train together, and whether each has only its shard of the model.
  std::int64_t ranks = 1;
  bool sharded = false;
  bool checkpointing = false;
  bool autocast = false;
  /// This rank's, and the embeddings among them.
  std::int64_t trainable_parameters = 0;
  std::int64_t trainable_embedding_parameters = 0;
  std::int64_t layers = 0;
  /// Of the hidden states between two layers.
  std::int64_t hidden_bytes = 0;
  /// Of the whole model's unquantised linear layers, but for the head and any adapters.
  std::int64_t linear_parameters = 0;
  std::int64_t linear_bytes = 0;
  /// Their inputs and outputs: what LoRA adds for each unit of its rank.
  std::int64_t linear_features = 0;
  std::int64_t head_parameters = 0;
  /// The library whose Trainer runs it: "transformers", "trl", or "none" for a loop of its own.
  std::string trainer;
  /// Its version, if the program has imported it.
  std::string transformers;
  bool fused_optimizer = false;
  /// Whether Liger's kernels are on.
  bool fused_loss = false;
  /// Set under DeepSpeed.
  std::optional<Zero> zero;
  std::optional<Rollouts> rollouts;
  /// Those that its Trainer would take in all.
  std::optional<std::int64_t> planned_steps;
  /// Of trainable_parameters, those that the host's processor updates, outside DeepSpeed.
  std::int64_t host_parameters = 0;
};

/// One of a pipeline's models: a text encoder, the denoiser or the VAE.
struct PipelineModel {
  /// The pipeline's attribute, and the phase of its calls.
  std::string name;
  std::int64_t weights_bytes = 0;
  /// The most that a single layer of it has.
  std::int64_t layer_bytes = 0;
};

/// A Diffusers pipeline that the program called.
struct Pipeline {
  /// "none", "model" or "sequential".
  std::string offload;
  std::vector<PipelineModel> models;
  /// The images that the VAE decodes at once.
  std::int64_t decoded_images = 0;
  /// The share of an image that a tile would be. It is 1 where tiling would change nothing.
  double tile_share = 1;
};

}  // namespace memprof
