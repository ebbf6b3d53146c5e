// Where a model may be spread over cards and the host: the fastest way that holds a workload.
#pragma once

#include "models/questions/sizer.hpp"

namespace memprof {

/// Speed is that of a turn with so many tokens, averaged over an empty and a full context.
inline constexpr std::int64_t turn_prompt_tokens = 2048;
inline constexpr std::int64_t turn_new_tokens = 256;

struct Placed {
  /// If none fits, it is the one that takes least. It has no flags if it is the workload's own.
  Change change;
  bool fits = false;
};

/// Of the workload's own placement and the model's others.
Placed fastest_placement(Sizer& sizer, const Workload& workload, const Trial& trial);

/// Its own placement has every layer on a card, unless it says how many.
Workload with_layers_fixed(Workload workload, const LoadedModel& model);

}  // namespace memprof
