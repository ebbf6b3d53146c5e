// A run's stacks at the peak, as a tree.
#pragma once

#include "cli/render/document.hpp"
#include "memprof/profile.hpp"

namespace memprof::render {

/// Coloured by role. Empty for a run with no stacks.
Section flame_graph(const Run& run, Units units);

/// Coloured by what grew and what shrank. Empty unless both have stacks.
Section differential_flame_graph(const Run& base, const Run& next, Units units);

/// A line for each stack, as flamegraph.pl and speedscope read them. Throws InputError if no run
/// has stacks.
std::string to_folded(const Profile& profile);

}  // namespace memprof::render
