#include "base/cells.hpp"

#include "base/text.hpp"

namespace memprof {

std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view no_break_space = "\xC2\xA0";
  std::string plain;
  while (!text.empty()) {
    const bool wide = text.starts_with(no_break_space);
    plain += wide || text[0] == '\0' ? ' ' : text[0];
    text.remove_prefix(wide ? no_break_space.size() : 1);
  }
  return plain;
}

Cells take_row(std::string_view& text, char separator) {
  Cells cells(1);
  const auto skip = [&](std::string_view start) {
    const bool found = text.starts_with(start);
    if (found) text.remove_prefix(start.size());
    return found;
  };
  for (bool quoted = false; !text.empty();) {
    if (quoted && skip("\"\"")) {
      cells.back() += '"';
    } else if (text[0] == '"' && (quoted || trimmed(cells.back()).empty())) {
      quoted = skip("\"") && !quoted;
    } else if (!quoted && (skip("\r\n") || skip("\n") || skip("\r"))) {
      break;
    } else if (!quoted && skip({&separator, 1})) {
      cells.emplace_back();
    } else {
      cells.back() += text[0];
      text.remove_prefix(1);
    }
  }
  for (std::string& cell : cells) cell = std::string(trimmed(with_plain_spaces(cell)));
  return cells;
}

}  // namespace memprof
