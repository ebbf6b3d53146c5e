// What an engine makes of a command that leaves it to choose what fits.
#pragma once

#include "models/questions/sizer.hpp"

namespace memprof {

/// Sizes `workload` as the engine would shrink it, if its command asks for that. Throws as
/// Sizer::size does.
Outcome size_as_started(Sizer& sizer, const Workload& workload, const Trial& trial);

}  // namespace memprof
