// Enumerators to and from text. An enumeration takes part by having, in its namespace:
//
//   constexpr auto spellings(Colour) { return std::array{"red", "green"}; }
//
// and perhaps `aliases(Colour)`, a map of other names that people type.
#pragma once

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {

template <class Enum>
std::string name_of(Enum value) {
  return spellings(value).at(static_cast<std::size_t>(value));
}

/// Ignores case. Throws InputError with the nearest names; `what` is the kind of thing, as "dtype".
template <class Enum>
Enum parse_name(std::string_view text, std::string_view what) {
  constexpr auto names = spellings(Enum{});
  const std::string name = lower_case(trimmed(text));
  if constexpr (requires { aliases(Enum{}); }) {
    if (const auto others = aliases(Enum{}); others.contains(name)) return others.at(name);
  }
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw InputError(
        unknown_name(what, text, std::vector<std::string>(names.begin(), names.end())));
  }
  return static_cast<Enum>(found - names.begin());
}

}  // namespace memprof
