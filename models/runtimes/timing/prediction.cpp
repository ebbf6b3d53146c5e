#include "models/runtimes/timing/prediction.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "models/footprint/shard.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/runtimes/timing/roofline.hpp"
#include "models/runtimes/timing/transformers_formats.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr double worthwhile_ratio = 0.8;

double ms_of(const PhaseResult& phase) { return phase.time.value_or(Timing{}).median_ms; }

/// As far as the spare memory goes, if every sequence takes as much as the run's did.
std::int64_t roomy_batch(const Run& run, std::int64_t batch) {
  const Memory& m = run.memory;
  const double each = real(m.peak_reserved_bytes.value_or(0) - m.weights_bytes.value_or(0));
  const double more = each > 0 ? real(m.headroom_bytes.value_or(0)) / each : 0;
  return static_cast<std::int64_t>(std::min(real(most_batch), real(batch) * (1 + more)));
}

}  // namespace

const Gpu* Predictor::card_of(const Run& run) const {
  const std::string key = run.device.gpu.value_or(run.device.name);
  const auto own = std::ranges::find(cards, key, &Gpu::key);
  return own != cards.end() ? &*own : look_up_gpu(key);
}

std::optional<ModelSpec> Predictor::with_runtimes_kernels(const ModelSpec& model,
                                                          const Workload& workload,
                                                          const Gpu& gpu) const {
  if (eager != Launcher::transformers || launcher_of(workload.options) != eager) return {};
  return with_usual_setting(model, workload.dtype, gpu.compute_capability);
}

std::array<PhaseResult, 2> Predictor::phases(const ModelSpec& model, const Workload& workload,
                                             const Gpu& gpu) const {
  Workload loaded = as_loaded(model, workload, gpu.compute_capability);
  const ModelSpec share = shard(model, loaded.dtype, loaded.options.tp);
  const std::optional<ModelSpec> quantised = with_runtimes_kernels(share, loaded, gpu);
  if (quantised) loaded.dtype = Dtype::stored;
  return phases_as_given(quantised ? *quantised : share, loaded, gpu);
}

std::array<PhaseResult, 2> Predictor::phases_as_given(const ModelSpec& share,
                                                      const Workload& workload,
                                                      const Gpu& gpu) const {
  const CardCurves curves = curves_of(gpu, workload.options.tp);
  const Ceilings ceilings = listed_ceilings(gpu, share, workload.dtype);
  const bool graphs = launcher_of(workload.options) == Launcher::graphs;
  const auto phase = [&](const char* name, auto schedule_of, auto work_of) {
    const Schedule schedule =
        schedule_of(share, workload, curves, graphs ? Launcher::graphs : eager);
    PhaseResult result{.name = name, .operators = schedule.clock.summary()};
    result.operators->floor_ms =
        floor_ms(work_of(share, workload, style_of(workload.options)), ceilings);
    result.time = predict_time(schedule.steps, graphs ? typical_host() : host, curves,
                               result.operators->floor_ms);
    return result;
  };
  return {phase(prefill_phase, schedule_prefill, prefill_work),
          phase(decode_phase, schedule_decode, decode_work)};
}

double Predictor::decode_ms(const ModelSpec& model, const Workload& workload,
                            const Gpu& gpu) const {
  return ms_of(phases(model, workload, gpu)[1]);
}

TimeRatio Predictor::ratio(const ModelSpec& model, const Workload& from, const Workload& to,
                           const Gpu& gpu) const {
  const auto before = phases(model, from, gpu);
  const auto after = phases(model, to, gpu);
  const auto least_ms = [](const PhaseResult& phase) {
    return phase.time.value_or(Timing{}).low_ms.value_or(1);
  };
  return {.prefill = ms_of(after[0]) / ms_of(before[0]),
          .decode = ms_of(after[1]) / ms_of(before[1]),
          .fast_host_decode = least_ms(after[1]) / least_ms(before[1])};
}

void Predictor::time(Run& run, const ModelSpec& model, const Gpu& gpu) const {
  if (!run.workload) return;
  const Workload& workload = *run.workload;
  for (const PhaseResult& predicted : phases(model, workload, gpu)) {
    const auto phase = std::ranges::find(run.phases, predicted.name, &PhaseResult::name);
    if (phase == run.phases.end()) continue;
    phase->time = predicted.time;
    phase->operators = predicted.operators;
  }
  const Launcher launcher = launcher_of(workload.options);
  const CardCurves curves = curves_of(gpu, workload.options.tp);
  note_basis(run, curves, host);
  if (launcher == Launcher::graphs) {
    run.time_basis["host"] = workload.options.enforce_eager.value_or(false)
                                 ? "a serving engine without CUDA graphs"
                                 : "a serving engine with CUDA graphs";
  }
  if (const std::string method = product_method(model, workload.dtype, launcher); !method.empty())
    run.time_basis["products"] = method;
  if (const auto quantised = with_runtimes_kernels(model, workload, gpu);
      quantised && quantised->stored) {
    run.time_basis["setting"] = quantised->stored->name;
    run.time_basis["products"] =
        "the kernels of " + quantised->stored->name + ", with its defaults";
    const ModelSpec share = shard(model, workload.dtype, workload.options.tp);
    for (const PhaseResult& predicted : phases_as_given(share, workload, gpu)) {
      if (PhaseResult* phase = find_phase(run, predicted.name);
          phase != nullptr && workload.dtype != Dtype::fp8)
        phase->weight_only_time = predicted.time;
    }
  }
  if (workload.options.tp > 1) run.time_basis["link"] = curves.link;
}

void Predictor::price_speed_advice(Profile& profile, const ModelSpec& model) const {
  std::vector<SpeedAdvice> all;
  for (const SpeedAdvice& advice : profile.speed_advice) {
    const Run& run = *std::ranges::find(profile.runs, advice.run, &Run::id);
    const PhaseResult* decode = find_phase(run, decode_phase);
    if (advice.phase != decode_phase || decode == nullptr || decode->bound != Bound::launch ||
        !run.device.gpu || card_of(run) == nullptr || !run.workload || model.layers.empty()) {
      all.push_back(advice);
      continue;
    }
    const Gpu& gpu = *card_of(run);
    const Workload now = run.workload.value_or(Workload{});
    const double token_ms = ms_of(*decode) / real(now.batch);
    const auto add = [&](std::string action, const Workload& with) {
      const double ratio = decode_ms(model, with, gpu) / real(with.batch) / token_ms;
      if (ratio < worthwhile_ratio)
        all.push_back({advice.run, advice.phase, std::move(action), ratio});
    };
    const std::size_t before = all.size();

    if (launcher_of(now.options) != Launcher::graphs) {
      add("The GPU waits for the host, so a faster card or smaller weights will not help. Use CUDA "
          "graphs: a serving engine, or at best torch.compile with a static cache.",
          on_server(now));
    }
    Workload larger = now;
    while (2 * larger.batch <= roomy_batch(run, now.batch)) {
      larger.batch *= 2;
      const Timing time = phases(model, larger, gpu)[1].time.value_or(Timing{});
      if (time.gpu_ms > starved_busy_share * time.median_ms) break;
    }
    if (larger.batch > now.batch) add(fmt::format("Use batch {}.", larger.batch), larger);
    if (all.size() == before) all.push_back(advice);
  }
  profile.speed_advice = std::move(all);
}

}  // namespace memprof
