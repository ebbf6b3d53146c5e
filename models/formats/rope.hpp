// Rotary position frequencies, from the Transformers 4 or 5 spelling of a config.
#pragma once

#include "models/architecture/model_spec.hpp"
#include "models/formats/settings.hpp"

namespace memprof {

struct Ropes {
  /// For every layer; or for global layers, then for local ones.
  std::vector<RopeSpec> specs;
  /// The context that YaRN or linear scaling stretches the model to, or 0.
  std::int64_t stretched_context = 0;
};

Ropes read_ropes(const Settings& settings, std::int64_t head_dim, std::int64_t max_positions);

/// What DeepSeek-V3 multiplies its attention scores by, to make up for stretching RoPE.
double yarn_score_gain(const Settings& settings);

}  // namespace memprof
