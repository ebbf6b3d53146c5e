// What a rerun says about a change.
#pragma once

#include "analysis/advice.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

/// What `trial`, which is `baseline` with `change`, showed.
Recommendation weigh(const Change& change, const Run& baseline, const Run& trial,
                     const ModelSpec& model);

}  // namespace memprof
