// The largest image or video that vLLM passes through a model's tower as it starts.
#pragma once

#include "models/formats/source.hpp"

namespace memprof::vllm {

/// In floats, for the whole model.
struct Tower {
  /// Its largest item. 0 where there is no tower.
  std::int64_t item_tokens = 0;
  /// For each of those tokens: what every GPU holds, what they divide, and the results.
  std::int64_t whole_width = 0;
  std::int64_t inner_width = 0;
  std::int64_t result_width = 0;
  /// Whether a real start with such a tower has been held to this.
  bool is_checked = true;
};

/// In floats, for one GPU.
struct ImageTrial {
  /// The tower's tensors at their largest.
  std::int64_t peak = 0;
  /// Its results, which the encoder's cache holds through the step that follows.
  std::int64_t cached = 0;
  /// The model's buffer for a step's embeddings, which it keeps.
  std::int64_t kept = 0;
};

/// Whether the command lets in no image and no video, so that the tower is not built. Throws
/// InputError for limits that are not modelled.
bool takes_text_alone(const ModelSpec& model, const RunnerOptions& options);

Tower tower_of(const ModelSource& model, const RunnerOptions& options);

/// The options must have vLLM's defaults.
ImageTrial image_trial(const Tower& tower, const RunnerOptions& options);

}  // namespace memprof::vllm
