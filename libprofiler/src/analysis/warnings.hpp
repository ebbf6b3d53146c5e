// What a reader must know before trusting a run.
#pragma once

#include "memprof/run.hpp"
#include "models/spec/model_spec.hpp"

namespace memprof {

/// Where a real card may differ from the virtual one. It needs the run's totals.
void add_virtual_card_warnings(Run& run);

/// Those, and the ones for the built-in decoder.
void add_warnings(Run& run, const ModelSpec& model);

}  // namespace memprof
