// What to change in a program that trains, estimated from its roles.
#pragma once

#include "memprof/profile.hpp"

namespace memprof {

/// Those that leave the model's output alone come first. A run that memory cut short gets no
/// figures, and one whose whole need is known to be too much gets a set of changes that would fit.
std::vector<Recommendation> advise_training(const Run& run);

}  // namespace memprof
