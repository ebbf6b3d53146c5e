// What to change in a program that cannot be rerun with the change, estimated from its roles.
//
// Changes that leave the model's output alone come first. A run that memory cut short gets no
// figures, and one whose whole need is known to be too much gets a set of changes that would fit.
#pragma once

#include "memprof/profile.hpp"

namespace memprof {

std::vector<Recommendation> advise_training(const Run& run);
std::vector<Recommendation> advise_pipeline(const Run& run);

}  // namespace memprof
