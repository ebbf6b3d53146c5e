// The steps in which a runtime takes a workload, each with its price on one card.
#pragma once

#include "analysis/timing/latency.hpp"
#include "models/runtimes/timing/launches.hpp"

namespace memprof {

struct Schedule {
  /// A few of a long phase's steps stand for their neighbours.
  std::vector<Step> steps;
  /// All of them together.
  GpuClock clock;
};

/// The one that a workload's runtime has.
Launcher launcher_of(const RunnerOptions& options);

/// `share` is one GPU's share of the model. `curves` must outlive the result.
Schedule schedule_prefill(const ModelSpec& share, const Workload& workload,
                          const CardCurves& curves, Launcher launcher);
Schedule schedule_decode(const ModelSpec& share, const Workload& workload, const CardCurves& curves,
                         Launcher launcher);

}  // namespace memprof
