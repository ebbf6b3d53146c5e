// Makes the reruns behind advice.
#pragma once

#include <span>

#include "models/job/target.hpp"

namespace memprof {

/// `runs` are the finished sweep on `target`. Throws as Target::run does.
std::vector<Recommendation> try_changes(Target& target, const Request& request,
                                        const ModelSpec& model, std::span<const Run> runs,
                                        const Worker::StepCallback& on_step);

}  // namespace memprof
