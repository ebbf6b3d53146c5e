// Each layer's MLP and experts, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Sets the `mlp` and `experts` of layer `index`.
void read_feed_forward(const Modules& in, std::int64_t hidden, std::int64_t index,
                       LayerSpec& layer);

/// `in` is the layer's module, for both. The second also sets the shared expert.
MlpSpec read_dense_mlp(const Modules& in, std::int64_t hidden, std::int64_t width);
void read_sparse_mlp(const Modules& in, std::int64_t hidden, LayerSpec& layer);

}  // namespace memprof
