#include "analysis/advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analysis/estimates/estimates.hpp"
#include "analysis/holder_advice.hpp"
#include "hardware/catalogue.hpp"
#include "profile/finalise.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr double least_saving = 0.01;
/// The share of a card that is left for fragmentation when naming the smallest that would do.
constexpr double card_margin = 0.05;

std::pair<double, std::int64_t> tokens_of(const Run& run) {
  const Workload w = run.workload.value_or(Workload{});
  return {static_cast<double>(w.batch) * static_cast<double>(w.context), w.context};
}

std::int64_t larger_saving(const Recommendation& advice) {
  return std::max(advice.saves.allocated_bytes.value_or(0),
                  advice.saves.reserved_bytes.value_or(0));
}

std::int64_t bits_of(Dtype dtype) {
  return is_quantized(dtype) ? 0 : dtype == Dtype::fp32 ? 32 : 16;
}

/// Only what the profile shows to be possible. It knows no library's settings for a model that it
/// cannot rerun.
std::vector<Recommendation> estimate_from_split(const Run& run, bool is_cuda = false) {
  if (run.training) return advise_training(run);
  if (run.pipeline) return advise_pipeline(run);
  Memory memory = run.memory;
  // A linked program that trains: narrower weights and fewer tokens are advice for inference.
  if (memory.gradients_bytes || memory.optimizer_state_bytes) memory.weight_bits.reset();
  if (const auto& workload = run.workload) {
    memory.weight_bits = bits_of(workload->dtype);
    memory.kv_cache_bits = workload->options.kv_dtype == KvDtype::model
                               ? bits_of(activation_dtype(workload->dtype))
                               : 0;
    memory.expandable_segments = workload->options.allocator == Allocator::expandable;
  }
  std::vector<Recommendation> advice;
  const auto add = [&](const char* action, Savings saves) -> Recommendation& {
    // A run that was cut short by memory would have needed more than it shows.
    const Bytes needed = run.status == Status::ok
                             ? minus(memory.peak_allocated_bytes, saves.allocated_bytes)
                             : std::nullopt;
    return advice.emplace_back(Recommendation{.action = action,
                                              .baseline_run = run.id,
                                              .saves = saves,
                                              .smallest_gpu = smallest_gpu(needed, 0, run)});
  };
  const auto half = [&](Category category) {
    return Savings{.allocated_bytes = memory.at_peak.value_or(Split{})[category] / 2};
  };
  if (memory.weight_bits == 32) add("16-bit weights", half(Category::weights)).lossy = true;
  if (memory.weight_bits == 16) add("INT8 weights", half(Category::weights)).lossy = true;
  if (memory.kv_cache_bits == 32) add("a 16-bit KV cache", half(Category::kv_cache)).lossy = true;
  if (memory.kv_cache_bits == 16) add("an 8-bit KV cache", half(Category::kv_cache)).lossy = true;
  const bool tokens = std::ranges::any_of(run.phases, &PhaseResult::tokens);
  add(tokens ? "half as many tokens a step" : "half as much input a call",
      half(Category::activations));
  // What a card with no limit reserves says nothing of a real one.
  if (!is_cuda && !memory.expandable_segments.value_or(false) && !is_rerun(run)) {
    const Bytes used =
        memory.peak_allocated_bytes ? memory.peak_allocated_bytes : memory.peak_bytes;
    add(memory.expandable_segments ? "expandable segments (at best)"
                                   : "expandable segments (if off; at best)",
        {.allocated_bytes = 0, .reserved_bytes = minus(memory.peak_reserved_bytes, used)})
        .settings["pytorch"] = expandable_segments_variable;
  }
  rank(advice, run);
  return advice;
}

std::string speed_action(const Run& run, const PhaseResult& phase, Bound bound) {
  if (bound == Bound::launch) {
    return "The device waits for the host. Use CUDA graphs (torch.compile with a static cache, or "
           "a "
           "serving engine) or a larger batch; a faster GPU or smaller weights will not help.";
  }
  if (bound == Bound::compute) {
    const bool fp32 = run.workload && run.workload->dtype == Dtype::fp32;
    return std::string("Arithmetic limits it. ") + (fp32 ? "Use FP16 or BF16, " : "Use ") +
           "a shorter prompt, a prefix cache or a card with more FLOP/s; weight-only quantisation "
           "will not help.";
  }
  // Of a pool, only what its users hold is read.
  const Memory& m = run.memory;
  const std::int64_t pool_tokens = m.kv_pool_tokens.value_or(0);
  const double held = run.workload && pool_tokens > 0
                          ? static_cast<double>(run.workload->batch * run.workload->context) /
                                static_cast<double>(run.workload->options.dp * pool_tokens)
                          : 1;
  const bool cache = held * static_cast<double>(m.kv_cache_bytes.value_or(0)) >
                     static_cast<double>(m.weights_bytes.value_or(0));
  std::string text = cache
                         ? "Reading the KV cache limits it. Use an 8-bit cache, a shorter context"
                         : "Reading the weights limits it. Use fewer bits a weight, a larger batch";
  const auto turn = phase.roofline ? phase.roofline->compute_bound_batch : std::nullopt;
  if (!cache && turn) text += fmt::format(" (up to {})", *turn);
  return text + " or a card with more bandwidth.";
}

}  // namespace

Bytes minus(Bytes a, Bytes b) { return a && b ? Bytes(*a - *b) : std::nullopt; }

std::optional<std::string> smallest_gpu(Bytes allocated, std::int64_t least_capability,
                                        const Run& run) {
  if (!allocated) return std::nullopt;
  const Gpu* own = run.status == Status::ok ? look_up_gpu(run.device.name) : nullptr;
  for (const Gpu& gpu : gpu_catalogue()) {
    // It ran there, which is better than any estimate.
    if (&gpu == own && run.device.capacity_bytes <= gpu.capacity_bytes) return gpu.key;
    const auto needed = static_cast<double>(*allocated + gpu.outside_allocator_bytes);
    if (gpu.is_usual && gpu.compute_capability >= least_capability &&
        needed <= (1 - card_margin) * static_cast<double>(gpu.capacity_bytes)) {
      return gpu.key;
    }
  }
  return std::nullopt;
}

const Run* choose_baseline(std::span<const Run> runs) {
  const Run* hardest = nullptr;
  for (const Run& run : runs) {
    if (!run.workload || run.workload->dtype != runs[0].workload.value_or(Workload{}).dtype)
      continue;
    if (hardest == nullptr || tokens_of(run) > tokens_of(*hardest)) hardest = &run;
  }
  return hardest == nullptr || hardest->status == Status::failed ? nullptr : hardest;
}

void rank(std::vector<Recommendation>& advice, const Run& baseline) {
  const Memory& memory = baseline.memory;
  const auto counts = [](Bytes saved, Bytes whole) {
    return saved > 0 && static_cast<double>(saved.value_or(0)) >=
                            least_saving * static_cast<double>(whole.value_or(0));
  };
  std::erase_if(advice, [&](const Recommendation& one) {
    // The allocator would give back some of what it reserves in excess, but not many times the
    // saving.
    if (-one.saves.reserved_bytes.value_or(0) > 4 * larger_saving(one)) return true;
    return !counts(one.saves.allocated_bytes,
                   memory.peak_allocated_bytes ? memory.peak_allocated_bytes : memory.peak_bytes) &&
           !counts(one.saves.reserved_bytes, memory.peak_reserved_bytes);
  });
  std::ranges::stable_sort(advice, std::greater{}, larger_saving);
}

void estimate_advice_for_sweep(Profile& profile) {
  if (const Run* baseline = choose_baseline(profile.runs))
    profile.recommendations = estimate_from_split(*baseline);
}

void add_advice_without_reruns(Profile& profile) {
  const bool is_cuda = is_plain_cuda(profile);
  std::set<std::string> advised;
  for (const Recommendation& advice : profile.recommendations) advised.insert(advice.baseline_run);
  // For each device, the most demanding run with a verdict, of the first dtype that has one.
  std::map<std::string, const Run*> judged;
  for (const Run& run : profile.runs) {
    if (!run.workload && !fills_card(run) && !advised.contains(run.id)) {
      std::vector<Recommendation> advice;
      if (const auto first = advise_holder(run, is_cuda)) advice.push_back(*first);
      // Any other saving would only put off the day on which a leak fills the card.
      if (!run.leak || !run.leak->has_phases)
        std::ranges::copy(estimate_from_split(run, is_cuda), std::back_inserter(advice));
      profile.recommendations.insert(profile.recommendations.end(), advice.begin(), advice.end());
    }
    if (std::ranges::none_of(run.phases, [](const PhaseResult& p) { return p.bound.has_value(); }))
      continue;
    const Run*& chosen = judged[run.device.name];
    if (chosen == nullptr ||
        (run.workload.value_or(Workload{}).dtype == chosen->workload.value_or(Workload{}).dtype &&
         tokens_of(run) > tokens_of(*chosen))) {
      chosen = &run;
    }
  }
  // Only the job that knew the model could price any.
  if (std::ranges::any_of(profile.speed_advice,
                          [](const SpeedAdvice& a) { return !!a.time_ratio; }))
    return;
  profile.speed_advice.clear();
  for (const auto& [device, run] : judged) {
    for (const PhaseResult& phase : run->phases) {
      if (!phase.bound) continue;
      profile.speed_advice.push_back(
          {.run = run->id, .phase = phase.name, .action = speed_action(*run, phase, *phase.bound)});
    }
  }
}

}  // namespace memprof
