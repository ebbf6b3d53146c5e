// What limits each phase's speed: its work over its time, against the device's ceilings.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

struct Work {
  double bytes = 0;
  double flops = 0;
};

/// The time that `work` takes at whichever ceiling it meets first.
double floor_ms(const Work& work, const Ceilings& ceilings);

/// Sets a timed phase's roofline and bound.
void judge_phase(PhaseResult& phase, const Work& work, const Ceilings& ceilings);

}  // namespace memprof
