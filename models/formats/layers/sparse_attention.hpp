// Attention that picks or pools its past, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Makes the layer's attention sparse, if the config has it so. `in` is that attention's module.
void read_index(const Modules& in, std::int64_t hidden, std::int64_t index, LayerSpec& layer);

/// DeepSeek-V4's. It sets the layer's mixer, and adds its extras.
void read_pooled_attention(const Modules& in, std::int64_t hidden, std::int64_t index,
                           LayerSpec& layer);

}  // namespace memprof
