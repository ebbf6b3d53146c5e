#include "models/questions/placement.hpp"

#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

double turn_ms(const Run& run) {
  double ms = 0;
  for (const PhaseResult& phase : run.phases) {
    const std::int64_t tokens =
        phase.name.ends_with(decode_phase) ? turn_new_tokens : turn_prompt_tokens;
    ms += phase.time.value_or(Timing{}).median_ms / real(phase.tokens) * real(tokens);
  }
  return ms;
}

}  // namespace

Workload with_layers_fixed(Workload workload, const LoadedModel& model) {
  if (!workload.options.gpu_layers) workload.options.gpu_layers = model.all_layers;
  return workload;
}

Placed fastest_placement(Sizer& sizer, const Workload& workload, const Trial& trial) {
  const LoadedModel& model = sizer.model();
  const Change unplaced = model.unplaced();
  std::vector<Change> changes = {
      {.apply = [&model](Workload& own) { own = with_layers_fixed(own, model); }}, unplaced};
  const Run whole = sizer.size(changed(workload, unplaced), trial).run;
  for (const Change& other : model.placements(whole, trial.margin_of(*sizer.gpu())))
    changes.push_back(combined(std::array{Change{.apply = unplaced.apply}, other}));

  Placed fastest{changes.back()};
  double least_ms = INFINITY;
  for (const Change& change : changes) {
    const Run run = sizer.size(changed(workload, change), trial).run;
    if (run.status != Status::ok || turn_ms(run) >= least_ms) continue;
    least_ms = turn_ms(run);
    fastest = {change, true};
  }
  return fastest;
}

}  // namespace memprof
