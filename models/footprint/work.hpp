// The least arithmetic and memory traffic that a workload needs, from the model's shapes.
#pragma once

#include "analysis/timing/roofline.hpp"
#include "models/footprint/footprint.hpp"

namespace memprof {

/// The sum of min(n, window) for n from 1 to `count`: how many keys the first tokens attend to.
double attended(double count, double window);

/// Both are one GPU's, where the workload splits the model.
Work prefill_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style);
Work decode_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style);

}  // namespace memprof
