#include "models/formats/quantization/module_pattern.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include "base/regex.hpp"
#include "base/text.hpp"
#include "models/formats/settings.hpp"

namespace memprof {
namespace {

constexpr std::size_t longest_regex = 1000;

std::function<bool(const std::string&)> regex_matcher(const std::string& text) {
  const auto refuse = [&] {
    refuse_unsupported(fmt::format("the pattern {} in quantization_config", in_quotes(text)));
  };
  // Counted repeats and nested look-aheads are the two ways left to make matching slow.
  if (text.size() > longest_regex || text.find('{') != std::string::npos) refuse();
  int look_aheads = 0;
  for (const char* start : {"(?=", "(?!"}) {
    for (auto at = text.find(start); at != std::string::npos; at = text.find(start, at + 1)) {
      ++look_aheads;
    }
  }
  if (look_aheads > 2) refuse();
  std::regex regex;
  try {
    // libstdc++'s matcher that does not backtrack.
    regex.assign(text,
                 std::regex::nosubs | std::regex::ECMAScript | std::regex_constants::__polynomial);
  } catch (const std::regex_error&) {
    refuse();
  }
  return [regex](const std::string& name) {
    return std::regex_search(name, regex, std::regex_constants::match_continuous);
  };
}

bool has_parts(std::string_view name, std::string_view parts) {
  for (auto at = name.find(parts); at != std::string::npos; at = name.find(parts, at + 1)) {
    const std::size_t end = at + parts.size();
    if ((at == 0 || name[at - 1] == '.') && (end == name.size() || name[end] == '.')) return true;
  }
  return false;
}

}  // namespace

ModulePattern module_pattern(const std::string& text, PatternKind kind) {
  const std::size_t experts = text.rfind("experts");
  ModulePattern pattern{.picks_experts =
                            experts != std::string::npos &&
                            text.find_first_of("0123456789", experts) != std::string::npos};
  const bool plain = text.find_first_of("*+?^$|\\([{") == std::string::npos;
  if (kind == PatternKind::whole_name) {
    pattern.matches = [text](const std::string& name) { return name == text; };
  } else if (kind == PatternKind::substring) {
    pattern.matches = [text](const std::string& name) {
      return name.find(text) != std::string::npos;
    };
  } else if (kind == PatternKind::glob) {
    pattern.matches = [text, within = text + ".*"](const std::string& name) {
      return fnmatch(text.c_str(), name.c_str(), 0) == 0 ||
             fnmatch(within.c_str(), name.c_str(), 0) == 0;
    };
  } else if (kind == PatternKind::path && plain) {
    pattern.matches = [parts = text.substr(0, text.find_last_not_of('.') + 1)](
                          const std::string& name) { return has_parts(name, parts); };
  } else {
    pattern.matches = regex_matcher(text);
  }
  return pattern;
}

}  // namespace memprof
