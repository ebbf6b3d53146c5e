#include "analysis/advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "hardware/catalogue.hpp"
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

std::vector<Recommendation> estimate_from_split(const Run& run) {
  const Memory& memory = run.memory;
  std::vector<Recommendation> advice;
  const auto add = [&](Change change, const char* action, Savings saves) {
    change.action = action;
    change.flags.clear();
    advice.push_back(recommend(change, run));
    advice.back().saves = saves;
    // A run that was cut short by memory would have needed more than it shows.
    if (run.status == Status::ok) {
      advice.back().smallest_gpu =
          smallest_gpu(minus(memory.peak_allocated_bytes, saves.allocated_bytes), 0);
    }
  };
  const auto half = [&](Category category) {
    return Savings{.allocated_bytes = memory.at_peak.value_or(Split{})[category] / 2};
  };
  const Workload workload = run.workload.value_or(Workload{});
  if (!is_quantized(workload.dtype))
    add(int8_weights(), "INT8 weights, if they are 16-bit now", half(Category::weights));
  if (workload.options.kv_dtype == KvDtype::model)
    add(int8_cache(), "an 8-bit KV cache, if it is 16-bit now", half(Category::kv_cache));
  add({.transformers = "prefill_chunk_size", .vllm = "--max-num-batched-tokens"},
      "half as many tokens a step", half(Category::activations));
  add(expandable_segments(), "expandable segments (if off; at best)",
      {.allocated_bytes = 0,
       .reserved_bytes =
           minus(memory.peak_reserved_bytes,
                 memory.peak_allocated_bytes ? memory.peak_allocated_bytes : memory.peak_bytes)});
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
  const bool cache = run.memory.kv_cache_bytes > run.memory.weights_bytes;
  std::string text = cache
                         ? "Reading the KV cache limits it. Use an 8-bit cache, a shorter context"
                         : "Reading the weights limits it. Use fewer bits a weight, a larger batch";
  const auto turn = phase.roofline ? phase.roofline->compute_bound_batch : std::nullopt;
  if (!cache && turn) text += fmt::format(" (up to {})", *turn);
  return text + " or a card with more bandwidth.";
}

}  // namespace

Bytes minus(Bytes a, Bytes b) { return a && b ? Bytes(*a - *b) : std::nullopt; }

std::optional<std::string> smallest_gpu(Bytes allocated, std::int64_t least_capability) {
  if (!allocated) return std::nullopt;
  for (const Gpu& gpu : gpu_catalogue()) {
    const auto needed = static_cast<double>(*allocated + gpu.outside_allocator_bytes);
    if (gpu.compute_capability >= least_capability &&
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
  const auto with_dtype = [&](const char* name) {
    return std::ranges::find(advice, std::vector<std::string>{"--dtype", name},
                             &Recommendation::flags);
  };
  const auto int8 = with_dtype("int8");
  const auto int4 = with_dtype("int4");
  if (int8 != advice.end() && int4 < int8) std::rotate(int4, int4 + 1, int8 + 1);
}

void estimate_advice_for_sweep(Profile& profile) {
  if (const Run* baseline = choose_baseline(profile.runs))
    profile.recommendations = estimate_from_split(*baseline);
}

void add_advice_without_reruns(Profile& profile) {
  std::set<std::string> advised;
  for (const Recommendation& advice : profile.recommendations) advised.insert(advice.baseline_run);
  // For each device, the most demanding run with a verdict, of the first dtype that has one.
  std::map<std::string, const Run*> judged;
  for (const Run& run : profile.runs) {
    if (!run.workload && !advised.contains(run.id)) {
      const std::vector<Recommendation> advice = estimate_from_split(run);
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
