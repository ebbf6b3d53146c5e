// From a quantization_config to the Storage of each matrix.
#pragma once

#include "base/json.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

/// Sets the model's `stored` and each quantised matrix's `storage`. A module's full name is its
/// name in the spec after one of `prefixes`. Throws InputError or UnsupportedModel, naming the key.
void apply_quantization(const Json& quantization, const std::vector<std::string>& prefixes,
                        ModelSpec& model);

}  // namespace memprof
