// The mixers that keep a state of a fixed size, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Qwen's.
LinearAttentionSpec read_delta_rule(const Modules& in, std::int64_t hidden);

/// Each sets the layer's mixer, and adds its extras.
void read_mamba(const Modules& in, std::int64_t hidden, LayerSpec& layer);
void read_kimi_delta_rule(const Modules& in, std::int64_t hidden, LayerSpec& layer);

}  // namespace memprof
