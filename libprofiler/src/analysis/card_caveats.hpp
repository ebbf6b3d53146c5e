// Where a real card may differ from the virtual one.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// It needs the run's totals.
void add_virtual_card_warnings(Run& run);

}  // namespace memprof
