// A program that ran on several cards, or in several processes. Each is a run, and the worst
// decides.
#pragma once

#include "cli/render/sections/sections.hpp"

namespace memprof::render {

/// The worst run's view, and after it those with a warning that no earlier one has.
std::vector<View> worst_and_unlike(const std::vector<View>& views);

/// A line for each of the profile's runs.
Section ranks_section(const View& view);

}  // namespace memprof::render
