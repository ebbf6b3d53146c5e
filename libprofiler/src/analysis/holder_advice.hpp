// Advice that follows from the lines that hold a run's memory.
#pragma once

#include "memprof/profile.hpp"

namespace memprof {

/// For a leak, or for a graph that no backward pass uses. Unset if there is neither.
std::optional<Recommendation> advise_holder(const Run& run, bool is_cuda);

}  // namespace memprof
