#include "models/runtimes/timing/calibration.hpp"

#include <algorithm>

#include "hardware/devices.hpp"
#include "models/footprint/work.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr const char* how_to_time =
    "; make one with `memprof run --device cuda --model smollm2-135m --context 128`, and add "
    "--engine installed to time your own Transformers";

Launcher launcher_that_ran(const Run& run) {
  return has_installed_engine(run) ? Launcher::transformers : Launcher::builtin;
}

bool is_timed_on_gpu(const Run& run) {
  const PhaseResult* decode = find_phase(run, decode_phase);
  return run.device.kind != DeviceKind::cpu && run.workload && decode != nullptr && decode->time &&
         decode->time->source == TimeSource::measured && decode->time->median_ms > 0;
}

}  // namespace

void count_host_calls(Run& run, const ModelSpec& model) {
  const Launcher launcher = launcher_that_ran(run);
  if (!is_timed_on_gpu(run) || !run.workload || model.layers.empty()) return;
  // The installed engine quantises by another method than the lists have.
  if (launcher == Launcher::transformers && is_quantized(run.workload->dtype)) return;
  const Gpu* gpu = look_up_gpu(run.device.name);
  Gpu stand_in = fallback_gpu();
  stand_in.compute_capability = run.device.compute_capability.value_or(0);
  const CardCurves curves = curves_of(gpu != nullptr ? *gpu : stand_in);
  const PhaseOperators counted =
      schedule_decode(model, *run.workload, curves, launcher).clock.summary();
  std::ranges::find(run.phases, decode_phase, &PhaseResult::name)->operators = {
      .launches = counted.launches,
      .host_calls = counted.host_calls,
      .gpu_ms = gpu != nullptr ? counted.gpu_ms : std::nullopt};
}

Predictor calibrate(const Profile& timed) {
  std::string lack = "has no decode that was timed on a real GPU";
  std::vector<Predictor> found;
  for (const Run& run : timed.runs) {
    if (!is_timed_on_gpu(run) || run.device.kind != DeviceKind::cuda) continue;
    const PhaseResult& decode = *find_phase(run, decode_phase);

    if (!decode.operators || decode.operators->host_calls <= 0) {
      lack = "does not say what its model launched";
      continue;
    }
    const double steps = real(run.workload.value_or(Workload{}).new_tokens);
    const double gpu_ms =
        decode.trace ? decode.trace->busy_ms : decode.operators->gpu_ms.value_or(0);
    const Step step{steps, gpu_ms / steps, decode.operators->host_calls / steps};
    const auto host =
        calibrated(typical_host(), {&step, 1}, decode.time.value_or(Timing{}).median_ms);
    if (host) found.push_back({*host, launcher_that_ran(run)});
    lack = "kept its GPU busy, which hides the host's speed";
  }
  if (found.empty()) throw InputError("the profile for --calibrate " + lack + how_to_time);

  const auto middle = found.begin() + (std::ssize(found) - 1) / 2;
  std::ranges::nth_element(found, middle, {}, [](const Predictor& p) { return p.host.call_ms; });
  middle->host.name =
      middle->eager == Launcher::builtin
          ? "the calibrated host, running memprof's C++ decoder as that profile did (Transformers "
            "is slower: time it with --engine installed)"
          : "Transformers on the calibrated host";
  return *middle;
}

}  // namespace memprof
