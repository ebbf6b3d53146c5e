// One GPU's share of a model under tensor parallelism, split as vLLM splits it.
#pragma once

#include <cstdint>
#include <vector>

#include "models/architecture/model_spec.hpp"

namespace memprof {

/// The numbers of GPUs that the model can be split over, rising from 1. With Dtype::stored, no
/// split may cut through a group of weights that share a scale.
std::vector<std::int64_t> tp_degrees(const ModelSpec& model, Dtype dtype);
/// In the checkpoint's own dtype. These hold for every other dtype too.
std::vector<std::int64_t> tp_degrees(const ModelSpec& model);

/// Throws InputError, with the cause and the degrees that would do.
void check_tp(const ModelSpec& model, Dtype dtype, std::int64_t ranks);

/// The share of the first of `ranks` GPUs, than which none is larger. Throws as check_tp does.
ModelSpec shard(ModelSpec model, Dtype dtype, std::int64_t ranks);

}  // namespace memprof
