// The cells of a CSV, as spreadsheets save them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace memprof {

/// Text that was copied from a web page has no-break spaces, and a fixed-width log has NULs.
std::string with_plain_spaces(std::string_view text);

using Cells = std::vector<std::string>;

/// Takes the first row off `text`. Its cells are trimmed, and have lost a spreadsheet's quotes.
Cells take_row(std::string_view& text, char separator);
inline Cells split_cells(std::string_view line, char separator) {
  return take_row(line, separator);
}

}  // namespace memprof
