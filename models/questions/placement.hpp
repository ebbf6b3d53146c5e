// Where a model may be spread over cards and the host: the fastest way that holds a workload.
#pragma once

#include "models/questions/sizer.hpp"

namespace memprof {

/// Speed is that of a turn with so many tokens, averaged over an empty and a full context.
inline constexpr std::int64_t turn_prompt_tokens = 2048;
inline constexpr std::int64_t turn_new_tokens = 256;

/// Of the model's placements, and the one with every layer on a card. Unset if none fits.
std::optional<Change> fastest_placement(Sizer& sizer, const Workload& workload, const Trial& trial);

}  // namespace memprof
