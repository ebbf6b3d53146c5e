// What limits each phase's speed: its work over its time, against the device's ceilings.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// A GPU that always has work queued is busy for over 90% of the time, the rest being the gaps
/// between kernels. Well under that, it is waiting for the host.
inline constexpr double starved_busy_share = 0.8;

struct Work {
  double bytes = 0;
  double flops = 0;
};

/// The time that `work` takes at whichever ceiling it meets first.
double floor_ms(const Work& work, const Ceilings& ceilings);

/// Sets a timed phase's roofline and bound.
void judge_phase(PhaseResult& phase, const Work& work, const Ceilings& ceilings);

}  // namespace memprof
