// What a language model is told about a profile, and how much of its answer is kept.
#pragma once

#include "base/units.hpp"
#include "memprof/profile.hpp"

namespace memprof::llm {

inline constexpr const char* instructions =
    "You explain a GPU memory profile to an engineer. In at most six plain sentences, say where "
    "the "
    "memory goes, whether it fits, what limits the speed and what to change first. Use only "
    "figures "
    "from the profile, exactly as written, with their units. Compute nothing. Use no lists.";

/// Lines in which every figure has its unit.
std::string facts_of(const Profile& profile, Units units);

struct Reading {
  std::string text;
  int dropped = 0;
};

/// `answer` without its reasoning, its markup, and each sentence with a figure that is not in
/// `facts`. Throws RunError if nothing about the profile is left.
Reading check_reading(std::string answer, const std::string& facts);

}  // namespace memprof::llm
