// One table of all the cards, dtypes and profiles that a report has.
#pragma once

#include <span>

#include "cli/render/document.hpp"
#include "cli/render/view.hpp"

namespace memprof::render {

struct NamedView {
  /// Its profile's.
  std::string name;
  View view;
};

/// As "2 OF 3 FIT".
Paragraph count_verdict(std::int64_t fitting, std::int64_t all);

/// Each at its most demanding workload: a title, the table, and their bars.
Document summary_of(std::span<const NamedView> views);

}  // namespace memprof::render
