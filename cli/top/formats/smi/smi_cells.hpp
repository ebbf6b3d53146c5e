// The columns and cells of nvidia-smi's CSV.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

struct SmiColumn {
  /// In lower case, without its unit.
  std::string name;
  /// From the header's brackets.
  std::string unit;
  std::optional<Metric> metric;
  /// Whether the name is one that people's own scripts use, and not nvidia-smi's.
  bool home_made = false;
};

/// Unset unless `cell` could be a field's name, as "memory.used [MiB]".
std::optional<SmiColumn> read_column(std::string_view cell);

/// "[N/A]", "[Not Supported]" and the like.
bool is_blank_cell(std::string_view cell);

/// In the metric's unit, from a cell with or without nvidia-smi's. Unset for anything else.
std::optional<double> read_cell(std::string_view cell, const SmiColumn& column);

/// nvidia-smi writes local time with no zone, so it is read in this machine's. Scripts also write
/// seconds since 1970.
std::optional<double> read_timestamp(const std::string& cell);

}  // namespace memprof::top
