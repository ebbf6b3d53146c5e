// What each layer is made of, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Sets the model's `layers` and `layer_inputs`.
void read_layers(const Settings& settings, std::int64_t hidden, ModelSpec& model);

}  // namespace memprof
