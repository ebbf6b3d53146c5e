// The changes to a workload that advice can propose, each with its flags and its name elsewhere.
#pragma once

#include <functional>
#include <span>

#include "memprof/profile.hpp"

namespace memprof {

/// From the least harmful to the most.
enum class Harm : std::uint8_t { none, fp16, int8_weights, int8_cache, int4_weights, overflow };

struct Change {
  std::string action;
  std::vector<std::string> flags;
  std::function<void(Workload&)> apply;
  /// The nearest setting in each.
  std::string transformers;
  std::string vllm;
  Harm harm = Harm::none;
};

/// Whether attention ran in PyTorch's math kernel.
bool fell_to_math(const Run& run);

/// Those that apply to `baseline`, least harmful first.
std::vector<Change> changes_for(const Run& baseline, const Workload& workload);

Change int8_weights();
Change int8_cache();
Change expandable_segments();
Change chunked_prefill(std::int64_t tokens, std::int64_t batch);
Change smaller_batch(std::int64_t batch);
Change shorter_context(std::int64_t context);
Change more_gpus(std::int64_t degree);

/// All of them as one. No two may set the same flag.
Change combined(std::span<const Change> changes);

Workload changed(Workload workload, const Change& change);

/// With no figures yet.
Recommendation recommend(const Change& change, const Run& baseline);

}  // namespace memprof
