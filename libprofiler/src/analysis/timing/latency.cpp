#include "analysis/timing/latency.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/timing/roofline.hpp"
#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {

void describe(auto& f, Host& host) {
  f.required("call_ms", host.call_ms);
  f.required("step_ms", host.step_ms);
  f.required("sequence_ms", host.sequence_ms);
  f.required("gpu_low", host.gpu_low);
  f.required("gpu_high", host.gpu_high);
  f.required("served_low", host.served_low);
  f.required("served_high", host.served_high);
}

namespace {

/// `generate` waits for each token, and prepares the next step while the GPU is idle.
constexpr double calls_between_steps = 30;

/// One host's time for a call differs about so much from one model to another.
constexpr double calibrated_spread = 1.15;

constexpr std::int64_t first_recent_host = 90;

}  // namespace

const Host& typical_host() {
  static const auto* const host = new Host(from_json_value<Host>(parse_json(
#include "embedded/hosts.json.inc"
      )));
  return *host;
}

Timing predict_time(std::span<const Step> steps, const Host& host, const CardCurves& curves,
                    std::optional<double> floor_ms) {
  // `on_calls` is for eager calls alone, whose time depends on the processor's generation.
  const auto total = [&](double on_gpu, double on_host, double on_calls) {
    const double call_ms = on_calls * host.call_ms;
    double ms = 0;
    for (const Step& step : steps) {
      const double between = step.served_sequences > 0
                                 ? host.step_ms + host.sequence_ms * step.served_sequences
                                 : (step.awaited ? calls_between_steps : 0) * call_ms;
      ms += step.count * (on_host * (between + step.serial_ms) +
                          std::max(on_gpu * step.gpu_ms, on_host * step.host_calls * call_ms));
    }
    return on_gpu > 0 ? std::max(ms, floor_ms.value_or(0)) : ms;
  };
  const double spread = curves.sibling.empty() ? 1 : sibling_spread;
  const double usual = curves.gpu.compute_capability >= first_recent_host ? host.recent_share : 1;
  // Any card may sit in a machine of either generation.
  return {.source = TimeSource::estimated,
          .median_ms = total(1, 1, usual),
          .low_ms = total(host.gpu_low / spread, 1 / host.host_spread, host.recent_share),
          .high_ms = total(host.gpu_high * spread, host.host_spread, 1),
          .floor_ms = floor_ms,
          .gpu_ms = total(1, 0, usual),
          .host_ms = total(0, 1, usual)};
}

std::optional<Host> calibrated(Host host, std::span<const Step> steps, double ms) {
  double calls = 0;
  double gpu_ms = 0;
  for (const Step& step : steps) {
    calls += step.count * (step.host_calls + calls_between_steps);
    gpu_ms += step.count * step.gpu_ms;
  }
  if (gpu_ms >= starved_busy_share * ms) return std::nullopt;
  host.call_ms = ms / calls;
  host.host_spread = calibrated_spread;
  host.recent_share = 1;
  return host;
}

void note_basis(Run& run, const CardCurves& curves, const Host& host) {
  run.time_basis["curves"] =
      curves.sibling.empty()
          ? "operators timed on this card"
          : fmt::format("operators timed on the {}, so UNVALIDATED for this card", curves.sibling);
  run.time_basis["host"] = host.name;
}

Step step_of(const std::string& phase, const PhaseOperators& recorded, double calls) {
  return {.gpu_ms = (recorded.gpu_ms.value_or(0) + recorded.wait_ms.value_or(0)) / calls,
          .host_calls = recorded.host_calls / calls,
          .awaited = phase == prefill_phase || phase == decode_phase};
}

std::string gap_in(const std::string& phase, const PhaseOperators& recorded) {
  const double share = real(recorded.unpriced_launches) / real(recorded.launches);
  return fmt::format("{:.0f}% of the launches in {}", std::ceil(100 * share), phase);
}

void time_recorded_phases(Run& run, const CardCurves& curves, const Host& host) {
  std::vector<std::string> gaps;
  for (PhaseResult& phase : run.phases) {
    const auto& recorded = phase.operators;
    if (!recorded || !recorded->gpu_ms || recorded->launches == 0) continue;
    if (recorded->unpriced_launches > 0) {
      gaps.push_back(gap_in(phase.name, *recorded));
      continue;
    }
    const auto steps = static_cast<double>(phase.repetitions);
    // A workload's time is that of its whole phase, and a program's that of one call.
    const double count = run.workload ? steps : 1;
    Step step = step_of(phase.name, *recorded, steps);
    step.count = count;
    phase.time =
        predict_time({&step, 1}, host, curves, recorded->floor_ms.value_or(0) * count / steps);
    if (phase.time->gpu_ms < starved_busy_share * phase.time->median_ms)
      phase.bound = Bound::launch;
    run.unavailable.erase("time");
    note_basis(run, curves, host);
  }
  if (!gaps.empty()) run.unavailable["time"] = joined(gaps, " and ") + " could not be priced";
}

}  // namespace memprof
