// One GPU's share of a model under pipeline, data and expert parallelism, on top of shard.hpp.
#pragma once

#include "models/architecture/model_spec.hpp"

namespace memprof {

/// Throws InputError for a --pp, --dp or --ep that the model cannot take.
void check_layout(const ModelSpec& model, const RunnerOptions& layout);

/// Every layer, as the fullest GPU of its stage has it. The experts are spread over the GPUs of all
/// replicas: whole ones with `ep`, and else a slice of each. Throws as shard does.
ModelSpec shard(ModelSpec model, Dtype dtype, const RunnerOptions& layout);

/// A share that holds whole experts, as one with the same bytes in a slice of each.
ModelSpec with_experts_sliced(ModelSpec share);

/// The layers from `first` up to `end`, and only the tables that such a stage holds.
ModelSpec stage_of(ModelSpec model, std::int64_t first, std::int64_t end);

}  // namespace memprof
