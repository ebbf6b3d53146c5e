#include "analysis/timing/step_time.hpp"

#include <algorithm>

#include "analysis/timing/overlap.hpp"
#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// For a billion parameters on two Xeon 8168s, in ZeRO-Offload (Ren et al., 2021): DeepSpeed's CPU
/// Adam, and PyTorch's unfused one.
constexpr double fused_host_update_ms = 220;
constexpr double plain_host_update_ms = 1390;

constexpr double ms_in_an_hour = 3.6e6;

/// What an optimiser does in one step that launches nothing on a virtual card.
void add_unseen_update(const Run& run, const CardCurves& curves, Step& update) {
  const Training t = run.training.value_or(Training{});
  const double all = real(t.trainable_parameters * (t.sharded ? t.ranks : 1));
  if (t.zero && t.zero->offloads_optimizer) {
    update.serial_ms = host_update_ms(all, t.fused_optimizer);
  } else if (t.zero && t.optimizer.starts_with("Fused")) {
    // DeepSpeed's kernel is left unbuilt.
    const double own = all / real(t.zero->stage > 0 ? t.ranks : 1);
    GpuClock clock(curves);
    clock.add(t.optimizer, ops::Pass{own, own * adam_traffic_bytes});
    update.gpu_ms += clock.ms();
  } else {
    update.serial_ms = host_update_ms(real(t.host_parameters * t.ranks), t.fused_optimizer);
  }
  // A paged optimiser's state that finds no room on the card goes there and back.
  const Memory& m = run.memory;
  const std::int64_t paged = m.managed_bytes.value_or(0);
  const std::int64_t room = run.device.capacity_bytes.value_or(0) -
                            m.peak_reserved_bytes.value_or(0) -
                            m.outside_allocator_bytes.value_or(0);
  update.gpu_ms +=
      host_copy_ms(2 * real(paged - std::clamp<std::int64_t>(room, 0, paged)), curves.gpu, true);
}

}  // namespace

double host_update_ms(double parameters, bool is_fused) {
  return parameters / 1e9 * (is_fused ? fused_host_update_ms : plain_host_update_ms);
}

void time_step(Run& run, const CardCurves& curves, const Host& host) {
  if (!run.step) return;
  TrainingStep& whole = *run.step;
  std::vector<std::string> gaps;
  for (const StepPart& part : whole.parts) {
    if (part.operators.unpriced_launches > 0) gaps.push_back(gap_in(part.name, part.operators));
  }
  if (!gaps.empty()) {
    run.unavailable["time"] = joined(gaps, " and ") + " could not be priced";
    return;
  }
  // One that runs inside the backward pass has no part of its own.
  const char* updating = std::ranges::count(whole.parts, optimizer_part, &StepPart::name) > 0
                             ? optimizer_part
                             : backward_part;
  const auto timed_steps = real(whole.timed_steps);
  std::vector<Step> steps;
  double floor_ms = 0;
  for (StepPart& part : whole.parts) {
    const bool generates = part.name == prefill_phase || part.name == decode_phase;
    const double calls = generates ? std::max(1.0, real(part.calls)) : timed_steps;
    Step& step = steps.emplace_back(step_of(part.name, part.operators, calls));
    step.count = calls / timed_steps;
    if (part.name == updating) add_unseen_update(run, curves, step);
    const double least_ms = part.operators.floor_ms.value_or(0) / timed_steps;
    part.time = predict_time({&step, 1}, host, curves, least_ms);
    floor_ms += least_ms;
  }
  whole.time = predict_time(steps, host, curves, floor_ms);
  run.unavailable["time"] = "in training, the phases are timed as parts of `step`";
  note_basis(run, curves, host);
  if (run.training && run.training->ranks > 1) run.time_basis["link"] = curves.link;
}

std::optional<double> planned_hours(const Run& run) {
  if (!run.step || !run.step->time || !run.training || !run.training->planned_steps)
    return std::nullopt;
  return real(*run.training->planned_steps) * run.step->time->median_ms / ms_in_an_hour;
}

std::optional<TrainingWork> training_work(const Run& run) {
  if (run.status != Status::ok || !run.step || !run.step->time) return std::nullopt;
  if (const auto hours = planned_hours(run)) return TrainingWork{"the whole run", *hours};
  const double hours = run.step->time->median_ms / ms_in_an_hour;
  const double tokens = real(run.step->tokens * run.training.value_or(Training{}).ranks);
  return tokens > 0 ? TrainingWork{"a billion tokens", hours * 1e9 / tokens}
                    : TrainingWork{"100,000 steps", hours * 1e5};
}

}  // namespace memprof
