// The least arithmetic and memory traffic that a workload needs, from the model's shapes.
#pragma once

#include "analysis/timing/roofline.hpp"
#include "models/footprint/footprint.hpp"

namespace memprof {

/// The sum of min(n, window) for n from 1 to `count`: how many keys the first tokens attend to.
double attended(double count, double window);
/// The same for a layer, with its chunks, and the entries that it pools or picks.
double attended(double count, const Scoring& scoring);
/// The keys of its index that the first `count` tokens are scored against.
double indexed(double count, const SparseSpec& sparse);

/// Both are one GPU's, where the workload splits the model.
Work prefill_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style);
Work decode_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style);

}  // namespace memprof
