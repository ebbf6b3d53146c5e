// What a change does to speed, and which card then holds the run.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/advice.hpp"
#include "models/footprint/work.hpp"
#include "models/runtimes/transformers/model.hpp"
#include "profile/runs.hpp"

namespace memprof::transformers {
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

/// For runs that have no times of their own.
std::optional<TimeRatio> time_ratio(const Run& baseline, const Run& trial, const ModelSpec& model,
                                    const Predictor& predictor) {
  if (!baseline.workload || !trial.workload || model.layers.empty()) return std::nullopt;
  if (const Gpu* gpu = predictor.card_of(baseline))
    return predictor.ratio(model, *baseline.workload, *trial.workload, *gpu);
  if (!baseline.ceilings) return std::nullopt;
  const auto ratio = [&](auto work) {
    const ExecutionStyle& style = style_of(baseline.workload->options);
    return floor_ms(work(model, *trial.workload, style), *baseline.ceilings) /
           floor_ms(work(model, *baseline.workload, style), *baseline.ceilings);
  };
  return TimeRatio{.prefill = ratio(prefill_work), .decode = ratio(decode_work)};
}

/// The settings that quantise weights have kernels of their own, so the rerun's time may not be
/// theirs.
void add_setting_speeds(Recommendation& advice, const Run& baseline, const Run& trial,
                        const ModelSpec& model, Predictor predictor) {
  const Gpu* gpu = predictor.card_of(baseline);
  const Workload tried = trial.workload.value_or(Workload{});
  const bool is_priced = gpu != nullptr && !model.layers.empty() && baseline.workload;
  const bool is_transformers_time =
      has_installed_engine(trial) ||
      (is_priced && advice.time && advice.time->source == TimeSource::estimated &&
       predictor.with_runtimes_kernels(model, tried, *gpu));
  if (!is_transformers_time)
    advice.setting_speeds["transformers"] = "bitsandbytes, which decodes slower than FP16";
  if (!is_priced) return;
  if (predictor.eager == Launcher::builtin) predictor = {.cards = predictor.cards};
  // Only the weights change, under the runtime that each setting belongs to.
  const auto decode = [&](Runtime runtime) {
    Workload from = *baseline.workload;
    from.options = {.runtime = runtime, .tp = from.options.tp};
    Workload to = from;
    to.dtype = tried.dtype;
    const double ratio = predictor.ratio(model, from, to, *gpu).decode;
    return ratio < 1 ? fmt::format("decode {:.1f}x faster", 1 / ratio)
                     : fmt::format("decode {:.1f}x slower", ratio);
  };
  advice.setting_speeds["vllm"] = decode(Runtime::server);
  if (!is_transformers_time)
    advice.setting_speeds["transformers"] = "bitsandbytes: " + decode(Runtime::transformers);
}

}  // namespace

void Model::price(Recommendation& advice, const Change& change, const Run& baseline,
                  const Run& trial) const {
  if (!advice.time) advice.time = time_ratio(baseline, trial, known(), predictor);
  const auto& workload = trial.workload;
  if (!workload) return;
  if (change.has_other_kernels) add_setting_speeds(advice, baseline, trial, known(), predictor);
  // Quality is measured for the weights alone.
  if (advice.lossy && workload->options.kv_dtype == KvDtype::model) advice.quality = trial.quality;
  // The math kernel's bytes say nothing about a card that has a fused one.
  if (!fell_to_math(trial))
    advice.smallest_gpu =
        smallest_gpu(room_needed(trial), least_capability(trial, *workload, known()), trial);
}

}  // namespace memprof::transformers
