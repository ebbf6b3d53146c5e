#include "analysis/timing/roofline.hpp"

#include <algorithm>

namespace memprof {

double floor_ms(const Work& work, const Ceilings& ceilings) {
  return 1e3 * std::max(work.bytes / ceilings.bytes_per_s, work.flops / ceilings.flops_per_s);
}

void judge_phase(PhaseResult& phase, const Work& work, const Ceilings& ceilings) {
  if (!phase.time || phase.time->median_ms <= 0) return;
  const double seconds = phase.time->median_ms / 1e3;
  Roofline roofline{.bytes = work.bytes,
                    .flops = work.flops,
                    .bandwidth_share = work.bytes / seconds / ceilings.bytes_per_s,
                    .compute_share = work.flops / seconds / ceilings.flops_per_s};
  if (ceilings.operators_per_s) {
    const auto operators = phase.trace ? phase.trace->launches : phase.allocations;
    roofline.launch_share = static_cast<double>(operators) / seconds / *ceilings.operators_per_s;
  }
  const double best = std::max(roofline.bandwidth_share, roofline.compute_share);
  bool starved = roofline.launch_share.value_or(0) > best;
  if (phase.trace) starved = phase.trace->busy_share < starved_busy_share;
  if (phase.time->gpu_ms)
    starved = *phase.time->gpu_ms < starved_busy_share * phase.time->median_ms;
  phase.bound = roofline.bandwidth_share >= roofline.compute_share ? Bound::memory : Bound::compute;
  if (starved) phase.bound = Bound::launch;
  phase.roofline = roofline;
}

}  // namespace memprof
