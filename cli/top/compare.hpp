// What moved between two snapshots, for `memprof compare`.
#pragma once

#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "cli/render/document.hpp"
#include "cli/top/output/snapshot_json.hpp"

namespace memprof::top {

// is_snapshot(const Json&) comes with snapshot_json.hpp.

struct SnapshotComparison {  // NOLINT(bugprone-exception-escape): nlohmann's destructor allocates
  render::Document document;
  OrderedJson json;
  /// The most that any one GPU's used memory grew by, and the most that one holds in the new
  /// snapshot. Each is unset if any GPU lacks the figure.
  Count largest_growth_bytes;
  Count largest_used_bytes;
};

/// Pairs GPUs by index, and processes by pid and start time. Throws InputError for a malformed
/// snapshot, for different cards, and for a simulated snapshot against a real one.
SnapshotComparison compare_snapshots(const Json& base, const Json& next, Units units);

}  // namespace memprof::top
