// Ranks changes, and gives the advice that needs no rerun.
#pragma once

#include <span>

#include "memprof/profile.hpp"

namespace memprof {

inline constexpr const char* expandable_segments_variable =
    "PYTORCH_ALLOC_CONF=expandable_segments:True";

using Bytes = std::optional<std::int64_t>;

/// Unset unless both are known.
Bytes minus(Bytes a, Bytes b);

/// The key of the catalogue's smallest card that holds so much, with a margin.
std::optional<std::string> smallest_gpu(Bytes allocated, std::int64_t least_capability,
                                        const Run& run = {});

/// Of the first run's dtype, the one with the most tokens. Null if that has no figures.
const Run* choose_baseline(std::span<const Run> runs);

/// Drops what saves under 1%, and puts the largest saving first.
void rank(std::vector<Recommendation>& advice, const Run& baseline);

/// Sets the speed advice, and for each run that has no workload and no advice, estimates some.
void add_advice_without_reruns(Profile& profile);

/// For a sweep that was made without advice, where it cannot be rerun.
void estimate_advice_for_sweep(Profile& profile);

}  // namespace memprof
