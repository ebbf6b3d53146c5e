// The ways in which a quantization_config names the modules that it means.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace memprof {

enum class PatternKind : std::uint8_t {
  whole_name,
  substring,
  /// Whole parts of the dotted name; or, if it has other characters than a name can, a regex.
  path,
  /// From the start of the name, as Python's re.match.
  regex,
  /// A shell's pattern, for the module or for one that holds it.
  glob,
};

struct ModulePattern {
  std::function<bool(const std::string&)> matches;
  /// Whether it may tell one expert of a layer from another.
  bool picks_experts = false;
};

/// Throws InputError for a regular expression that it cannot follow.
ModulePattern module_pattern(const std::string& text, PatternKind kind);

}  // namespace memprof
