// Each layer's MLP and experts, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Sets the `mlp` and `experts` of layer `index`.
void read_feed_forward(const Modules& in, std::int64_t hidden, std::int64_t index,
                       LayerSpec& layer);

}  // namespace memprof
