// The lines that changed between two runs, for a comparison and for a history.
#pragma once

#include "analysis/line_changes.hpp"
#include "base/json.hpp"
#include "cli/render/document.hpp"

namespace memprof::render {

/// The few that matter.
SourceLines line_changes(const std::vector<LineChange>& changes, Units units);
OrderedJson line_changes_json(const std::vector<LineChange>& changes);

}  // namespace memprof::render
