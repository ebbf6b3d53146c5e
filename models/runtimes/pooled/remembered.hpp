// The footprint that one real start gives of a model which the rules do not know. It is kept in
// memprof's cache, and answers for shorter contexts and for cards on which the engine starts alike.
#pragma once

#include "models/runtimes/pooled/model.hpp"

namespace memprof::pooled {

/// `run` is what start_installed made of `log`.
void remember(const Model& model, const Gpu& gpu, const Run& run, const std::string& log);

/// Its options have the version that was started.
std::optional<Start> recall(const Model& model, const Workload& workload, const Gpu& gpu);

}  // namespace memprof::pooled
