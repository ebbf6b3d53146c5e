// Where a real card may differ from the virtual one.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// It needs the run's totals.
void add_virtual_card_warnings(Run& run);

/// Makes a run too close to call if what it has spare, or lacks, is less than real cards differ by.
void mark_if_within_capacity_error(Run& run);

}  // namespace memprof
