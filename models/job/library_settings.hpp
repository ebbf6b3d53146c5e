// Which of Transformers' settings a model can take. test_advice_is_real.py tries each in the
// library.
#pragma once

#include "analysis/changes.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

/// `changes`, with what to do instead where the usual setting fails for `model` or saves nothing.
std::vector<Change> suited_to(const ModelSpec& model, const Device& device,
                              std::vector<Change> changes);

}  // namespace memprof
