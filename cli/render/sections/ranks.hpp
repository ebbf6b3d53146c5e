// A program that ran on several cards, or in several processes. Each is a run, and the worst
// decides.
#pragma once

#include "cli/render/sections/sections.hpp"

namespace memprof::render {

/// The worst run's view, and after it those with a warning that no earlier one has.
std::vector<View> worst_and_unlike(const std::vector<View>& views);

/// A line for each of the profile's runs.
Section ranks_section(const View& view);

/// The parts of a profile of one program on several kinds of card: those that fit, cheapest first,
/// and then the others. Any other profile is its own only part.
std::vector<Profile> cheapest_cards_first(const Profile& profile);

/// The run that decides a program's verdict.
const Run& worst_run(const Profile& profile);

}  // namespace memprof::render
