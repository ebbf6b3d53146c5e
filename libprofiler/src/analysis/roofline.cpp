#include "analysis/roofline.hpp"

#include <algorithm>
#include <ranges>

#include "models/spec/shard.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::int64_t largest_batch = 65536;

/// A GPU that always has work queued is busy for over 90% of the time, the rest being the gaps
/// between kernels. Well under that, it is waiting for the host.
constexpr double starved_busy_share = 0.8;

}  // namespace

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
  const bool starved = phase.trace ? phase.trace->busy_share < starved_busy_share
                                   : roofline.launch_share.value_or(0) > best;
  phase.bound = roofline.bandwidth_share >= roofline.compute_share ? Bound::memory : Bound::compute;
  if (starved) phase.bound = Bound::launch;
  phase.roofline = roofline;
}

std::optional<std::int64_t> compute_bound_batch(const ModelSpec& model, Workload workload,
                                                const Ceilings& ceilings) {
  const auto memory_bound = [&](int batch) {
    workload.batch = batch;
    const Work work = decode_work(model, workload);
    return work.bytes / ceilings.bytes_per_s >= work.flops / ceilings.flops_per_s;
  };
  const auto batches = std::views::iota(1, static_cast<int>(largest_batch) + 1);
  const auto turn = std::ranges::partition_point(batches, memory_bound);
  if (turn == batches.end()) return std::nullopt;
  return *turn;
}

void apply_roofline(Run& run, const ModelSpec& model) {
  if (!run.workload || !run.ceilings) return;
  const ModelSpec share = shard(model, run.workload->dtype, run.workload->options.tp);
  for (PhaseResult& phase : run.phases) {
    const bool decode = phase.name == decode_phase;
    const Work work = (decode ? decode_work : prefill_work)(share, *run.workload);
    if (run.ceilings->source == TimeSource::estimated) {
      phase.time = {.source = TimeSource::estimated, .median_ms = floor_ms(work, *run.ceilings)};
      run.unavailable.erase("time");
    }
    judge_phase(phase, work, *run.ceilings);
    if (decode && phase.roofline) {
      phase.roofline->compute_bound_batch =
          compute_bound_batch(share, *run.workload, *run.ceilings);
    }
    if (phase.bound) run.unavailable.erase("bound");
  }
}

}  // namespace memprof
