#include "profile/finalise.hpp"

#include <algorithm>
#include <ranges>

#include "base/units.hpp"
#include "profile/roles.hpp"
#include "profile/run_fields.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// Visits a struct's fields, and lists those that the JSON gives as null when they are unknown.
struct FigureList {
  std::map<std::string, bool> is_known;

  template <class T>
  void always(const char* key, const std::optional<T>& value) {
    is_known[key] = value.has_value();
  }
  void if_set(const char*, const auto&) {}
};

std::map<std::string, bool> known_figures(Run& run) {
  const auto in_every_phase = [&](auto field) {
    return !run.phases.empty() &&
           std::ranges::all_of(run.phases, [&](auto& phase) { return (phase.*field).has_value(); });
  };
  FigureList list{
      {{"time", in_every_phase(&PhaseResult::time)},
       {"bound", in_every_phase(&PhaseResult::bound)},
       {"trace", run.trace && (run.phases.empty() || in_every_phase(&PhaseResult::trace))},
       {"sensors", run.sensors.has_value()},
       {"quality", run.quality.has_value()}}};
  describe(list, run.memory);
  if (run.sensors) describe(list, *run.sensors);
  return list.is_known;
}

/// What a run may yet need beyond the request that failed: nothing if it has held as much before.
std::int64_t still_to_come(const OutOfMemory& failure, const Run& run) {
  constexpr std::int64_t parts_of_growth = 10;
  const std::int64_t wanted = failure.live.value_or(Split{}).total() + failure.request_bytes;
  return wanted <= run.memory.peak_bytes ? 0 : wanted / parts_of_growth;
}

std::optional<Shortage> cause_of(const OutOfMemory& failure, const Run& run) {
  const auto cause = [](bool enough) {
    return enough ? Shortage::fragmentation : Shortage::demand;
  };
  // Whatever is freed, a leak would fill it.
  if (run.leak) return Shortage::demand;
  // A rerun knows the whole need, and not only the request that failed first.
  if (failure.rerun_uncapped) return cause(run.memory.headroom_bytes.value_or(0) >= 0);
  if (failure.cached_free_bytes && failure.device_free_bytes) {
    const std::int64_t free_bytes =
        *failure.cached_free_bytes + (was_limited(failure) ? 0 : *failure.device_free_bytes);
    return cause(free_bytes >= failure.request_bytes + still_to_come(failure, run));
  }
  // The CPU's allocator has no cache to fragment.
  return run.device.kind == DeviceKind::cpu ? std::optional(Shortage::demand) : std::nullopt;
}

}  // namespace

bool was_limited(const OutOfMemory& failure) {
  // The allocator rounds a request up by less than this.
  constexpr std::int64_t most_rounding_bytes = 20 * mib;
  return failure.device_free_bytes.value_or(0) - most_rounding_bytes >= failure.request_bytes;
}

void finalise(Run& run) {
  Memory& m = run.memory;
  if (m.at_peak) m.roles_at_peak = roles_within(*m.at_peak, m.roles_at_peak);
  if (m.peak_reserved_bytes && m.outside_allocator_bytes) {
    m.footprint_bytes = *m.peak_reserved_bytes + *m.outside_allocator_bytes;
  }
  if (run.device.capacity_bytes && m.peak_allocated_bytes) {
    m.headroom_bytes = *run.device.capacity_bytes - m.outside_allocator_bytes.value_or(0) -
                       m.other_processes_bytes.value_or(0) - *m.peak_allocated_bytes;
  }
  if (!m.host_buffers.empty()) m.host_peak_bytes = sum_of(m.host_buffers);
  if (run.placement && !run.placement->cards.empty())
    m.headroom_bytes = std::ranges::min(run.placement->cards | std::views::transform(spare_bytes));
  if (run.out_of_memory) run.out_of_memory->cause = cause_of(*run.out_of_memory, run);
  for (const auto& [figure, known] : known_figures(run)) {
    if (known) run.unavailable.erase(figure);
  }
}

void explain(Run& run, std::initializer_list<const char*> figures, const std::string& reason) {
  for (const char* figure : figures) run.unavailable[figure] = reason;
}

std::string why_missing(const Run& run, const std::string& figure) {
  const auto found = run.unavailable.find(figure);
  return found == run.unavailable.end() ? "unknown" : found->second;
}

void forget_memory(Run& run, const std::string& reason) {
  FigureList list;
  describe(list, run.memory = {});
  for (const auto& [figure, known] : list.is_known) run.unavailable[figure] = reason;
}

void forget_split(Run& run, const std::string& reason) {
  Memory& m = run.memory;
  m.at_peak.reset();
  m.roles_at_peak.clear();
  m.high_points.clear();
  m.trainable_weights_bytes = m.gradients_bytes = m.optimizer_state_bytes = std::nullopt;
  m.weights_bytes = m.kv_cache_bytes = m.activations_bytes = std::nullopt;
  explain(run, {"at_peak", "weights_bytes", "kv_cache_bytes", "activations_bytes"}, reason);
}

void forget_times(Run& run, const std::string& reason) {
  for (PhaseResult& phase : run.phases) phase.time.reset();
  run.step.reset();
  explain(run, {"time"}, reason);
}

void take_uncapped_figures(Run& run, Run rerun) {
  if (!run.out_of_memory) return;
  run.memory = std::move(rerun.memory);
  run.phases = std::move(rerun.phases);
  run.timeline = std::move(rerun.timeline);
  run.unavailable = std::move(rerun.unavailable);
  run.unanswered_reads = std::move(rerun.unanswered_reads);
  run.training = std::move(rerun.training);
  run.step = std::move(rerun.step);
  if (run.step) run.time_basis = std::move(rerun.time_basis);
  run.pipeline = std::move(rerun.pipeline);
  run.stacks = std::move(rerun.stacks);
  run.leak = rerun.leak;
  explain(run, {"time", "bound"}, "the run does not fit");
  run.out_of_memory->rerun_uncapped = true;
}

void fail_for_memory(Run& run) {
  if (!run.out_of_memory) return;
  run.status = Status::out_of_memory;
  run.error = "out of memory, on a request of " + format_size(run.out_of_memory->request_bytes);
}

}  // namespace memprof
