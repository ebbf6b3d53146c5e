// What to change: each change is tried, and ranked by what it saves.
#pragma once

#include <span>

#include "models/questions/sizer.hpp"

namespace memprof {

/// `runs` are the finished sweep on that device. Throws as Sizer::size does.
std::vector<Recommendation> advise(Sizer& sizer, std::span<const Run> runs,
                                   const Worker::StepCallback& on_step);

}  // namespace memprof
