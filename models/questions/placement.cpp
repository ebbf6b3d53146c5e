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

std::optional<Change> fastest_placement(Sizer& sizer, const Workload& workload,
                                        const Trial& trial) {
  const LoadedModel& model = sizer.model();
  const Change all_layers{.action = "every layer on a card", .apply = [&model](Workload& w) {
                            if (!w.options.gpu_layers) w.options.gpu_layers = model.all_layers;
                          }};
  const Run whole = sizer.size(changed(workload, all_layers), trial).run;
  std::optional<Change> fastest;
  double least_ms = INFINITY;
  const auto consider = [&](const Change& change, const Run& run) {
    if (run.status != Status::ok || turn_ms(run) >= least_ms) return;
    least_ms = turn_ms(run);
    fastest = change;
  };
  consider(all_layers, whole);
  for (const Change& change : model.placements(whole, trial.margin_of(*sizer.gpu())))
    consider(change, sizer.size(changed(workload, change), trial).run);
  return fastest;
}

}  // namespace memprof
