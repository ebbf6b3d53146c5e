// What Transformers makes of quantised weights, where that is not what their name suggests.
#pragma once

#include "models/architecture/model_spec.hpp"

namespace memprof {

/// Why it holds that checkpoint in floats, on a card of that compute capability. Empty if the
/// runtime keeps it as it is stored, or the workload is not of a stored format.
std::string why_expanded(const ModelSpec& model, const Workload& workload, std::int64_t capability);

/// `workload`, in floats if its checkpoint is expanded.
Workload as_loaded(const ModelSpec& model, Workload workload, std::int64_t capability);

/// The model as its usual setting quantises it to `dtype`: load_in_8bit, load_in_4bit or
/// FineGrainedFP8Config. Unset where there is none, and for a dtype that needs none.
std::optional<ModelSpec> with_usual_setting(const ModelSpec& model, Dtype dtype,
                                            std::int64_t capability);

}  // namespace memprof
