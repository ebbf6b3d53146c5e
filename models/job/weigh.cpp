#include "models/job/weigh.hpp"

#include <algorithm>

#include "hardware/catalogue.hpp"
#include "models/job/roofline.hpp"
#include "models/runtimes/cost.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::int64_t first_flash_capability = 80;

/// A run's bytes say nothing about a card that would fall to the math attention kernel.
std::int64_t least_capability(const Run& run, const Workload& workload, const ModelSpec& model) {
  if (run.device.compute_capability.value_or(first_flash_capability) < first_flash_capability)
    return 0;
  if (model.layers.empty()) return first_flash_capability;
  const bool passes_groups = passes_grouped_heads(model, workload.options);
  return passes_groups || float_dtype(model, workload.dtype) == Dtype::bf16 ? first_flash_capability
                                                                            : 0;
}

/// On a full card the allocator gives back what it can, but a run that reserves far more than it
/// allocates strands some of that.
Bytes room_needed(const Run& run) {
  const Bytes allocated = run.memory.peak_allocated_bytes;
  if (!allocated) return std::nullopt;
  return std::min(run.memory.peak_reserved_bytes.value_or(*allocated), *allocated + *allocated / 4);
}

double measured_ms(const Run& run, const char* name) {
  const PhaseResult* phase = find_phase(run, name);
  const bool measured =
      phase != nullptr && phase->time && phase->time->source == TimeSource::measured;
  return measured ? phase->time->median_ms : 0;
}

std::optional<TimeRatio> time_ratio(const Run& baseline, const Run& trial, const ModelSpec& model) {
  if (!baseline.workload || !trial.workload) return std::nullopt;
  const auto ratio = [&](const char* name) {
    return measured_ms(trial, name) / measured_ms(baseline, name);
  };
  if (measured_ms(baseline, decode_phase) > 0 && measured_ms(trial, decode_phase) > 0 &&
      measured_ms(baseline, prefill_phase) > 0) {
    return TimeRatio{.source = TimeSource::measured,
                     .prefill = ratio(prefill_phase),
                     .decode = ratio(decode_phase)};
  }
  if (model.layers.empty()) return std::nullopt;
  const auto floor_of = [&](const Workload& workload, auto work) -> double {
    if (baseline.device.gpu) {
      return floor_ms(work(model, workload),
                      listed_ceilings(find_gpu(*baseline.device.gpu), model, workload.dtype));
    }
    return baseline.ceilings ? floor_ms(work(model, workload), *baseline.ceilings) : 0;
  };
  const double prefill = floor_of(*baseline.workload, prefill_work);
  const double decode = floor_of(*baseline.workload, decode_work);
  if (prefill <= 0 || decode <= 0) return std::nullopt;
  return TimeRatio{.prefill = floor_of(*trial.workload, prefill_work) / prefill,
                   .decode = floor_of(*trial.workload, decode_work) / decode};
}

}  // namespace

Recommendation weigh(const Change& change, const Run& baseline, const Run& trial,
                     const ModelSpec& model) {
  Recommendation advice = recommend(change, baseline);
  advice.rerun = true;
  advice.fits = trial.status == Status::ok;
  advice.saves.allocated_bytes =
      minus(baseline.memory.peak_allocated_bytes, trial.memory.peak_allocated_bytes);
  // On a card with no limit, nothing makes the allocator reuse what it has reserved.
  if (baseline.status == Status::ok && trial.status == Status::ok) {
    advice.saves.reserved_bytes =
        minus(baseline.memory.peak_reserved_bytes, trial.memory.peak_reserved_bytes);
  }
  advice.time = time_ratio(baseline, trial, model);
  if (const auto& workload = trial.workload) {
    // Quality is measured for the weights alone.
    if (advice.lossy && workload->options.kv_dtype == KvDtype::model)
      advice.quality = trial.quality;
    // The math kernel's bytes say nothing about a card that has a fused one.
    if (!fell_to_math(trial))
      advice.smallest_gpu =
          smallest_gpu(room_needed(trial), least_capability(trial, *workload, model), trial);
  }
  return advice;
}

}  // namespace memprof
