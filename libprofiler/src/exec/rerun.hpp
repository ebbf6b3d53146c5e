// Finds what a program that ran out of memory needs, by running it on a card with no limit.
#pragma once

#include "exec/launch.hpp"

namespace memprof::exec {

/// Whether it ran out of memory, in a way that a larger card would explain.
bool is_worth_rerun(const Profile& profile);

/// Gives each run that was cut short the figures of its rerun, or a warning of why there are none.
void add_true_need(Profile& profile, Program program, Gpu card);

}  // namespace memprof::exec
