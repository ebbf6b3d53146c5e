// A predicted time, from a GPU's clock and a host's.
#pragma once

#include <span>

#include "analysis/timing/gpu_clock.hpp"

namespace memprof {

/// What is allowed for a sibling's curves, beyond the error on a card with tables of its own.
inline constexpr double sibling_spread = 1.15;

/// bench/latency.py fits hosts.json.
struct Host {
  /// Eager PyTorch's time for one elementwise operator.
  double call_ms = 0;
  /// What a serving engine does between two steps, and besides for each sequence.
  double step_ms = 0;
  double sequence_ms = 0;
  /// The range multiplies the GPU's clock by these, and divides and multiplies the host's by that.
  double gpu_low = 1;
  double gpu_high = 1;
  double host_spread = 1.4;
  /// The range of a token's time on a simulated server, as multiples of the prediction.
  double served_low = 1;
  double served_high = 1;
  /// Of call_ms, in the machines that Hopper and later cards come in. In Splitwise's runs, which
  /// the host bounds, a DGX-H100 takes so much of a DGX-A100's time.
  double recent_share = 0.66;
  /// For people.
  std::string name = "eager PyTorch on a CPU that is typical beside this card";
};
const Host& typical_host();

/// `count` alike steps of a model.
struct Step {
  double count = 1;
  double gpu_ms = 0;
  /// Eager launches, which the GPU's work can hide.
  double host_calls = 0;
  /// Those that a serving engine schedules in it. 0 where there is none.
  double served_sequences = 0;
  /// Whether the host waits for its result before it prepares the next, as for a token.
  bool awaited = true;
  /// Arithmetic of the host's own, during which the GPU is idle.
  double serial_ms = 0;
};

/// One of the `calls` whose operators these are.
Step step_of(const std::string& phase, const PhaseOperators& recorded, double calls);

/// As "3% of the launches in decode", for those that have no price.
std::string gap_in(const std::string& phase, const PhaseOperators& recorded);

/// Never under `floor_ms`, where that is given.
Timing predict_time(std::span<const Step> steps, const Host& host, const CardCurves& curves,
                    std::optional<double> floor_ms);

/// `host`, at the speed at which these eager steps would take `ms`. Unset if the GPU may have set
/// their pace.
std::optional<Host> calibrated(Host host, std::span<const Step> steps, double ms);

/// Sets the "curves" and the "host" of a run's time_basis.
void note_basis(Run& run, const CardCurves& curves, const Host& host);

/// Gives each phase whose operators were recorded its time, or says why there is none.
void time_recorded_phases(Run& run, const CardCurves& curves, const Host& host);

}  // namespace memprof
