// What changes do to the time of a training step.
#pragma once

#include "analysis/estimates/step.hpp"

namespace memprof {

/// The time to train on the same data after the changes, over that before. Unset if the run's step
/// has no time.
std::optional<double> step_ratio(const Run& run, const EstimatedStep& before,
                                 const EstimatedStep& after);

}  // namespace memprof
