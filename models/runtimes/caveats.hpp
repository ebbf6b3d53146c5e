// What a reader must know before trusting a run of the built-in decoder.
#pragma once

#include "memprof/run.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

void add_warnings(Run& run, const ModelSpec& model);

}  // namespace memprof
