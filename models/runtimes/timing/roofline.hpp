// Holds a run of the built-in decoder against its device's ceilings.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/footprint/work.hpp"

namespace memprof {

/// At the fastest rate that the card has for the model's format, so that a floor is one.
Ceilings listed_ceilings(const Gpu& gpu, const ModelSpec& model, Dtype dtype);

/// The smallest batch at which decode needs longer for its arithmetic than for its traffic.
std::optional<std::int64_t> compute_bound_batch(const ModelSpec& model, Workload workload,
                                                const Ceilings& ceilings);

/// Judges prefill and decode against the run's ceilings.
void apply_roofline(Run& run, const ModelSpec& model);

}  // namespace memprof
