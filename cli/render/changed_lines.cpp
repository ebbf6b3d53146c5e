#include "cli/render/changed_lines.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/render/view.hpp"
#include "profile/lines.hpp"

namespace memprof::render {

SourceLines line_changes(const std::vector<LineChange>& changes, Units units) {
  constexpr std::size_t most_rows = 6;
  /// Of the largest change.
  constexpr std::int64_t parts_worth_showing = 20;
  std::int64_t largest = 0;
  for (const LineChange& change : changes) largest = std::max(largest, std::abs(change.growth()));
  SourceLines lines;
  for (const LineChange& change : changes) {
    const std::int64_t size = std::abs(change.growth());
    if (size < largest / parts_worth_showing || lines.rows.size() == most_rows) continue;
    std::string what = change.base == nullptr ? "new at the peak"
                       : change.next == nullptr
                           ? "of the baseline, no longer at the peak"
                           : fmt::format("from {} to {}", format_size(change.base_bytes, units),
                                         format_size(change.next_bytes, units));
    if (change.base != nullptr && location_of(change.base) != location_of(&change.frame()))
      what += ", moved from " + location_of(change.base);
    lines.rows.push_back({.size = signed_size(change.growth(), units),
                          .bar = {.share = share_of(size, largest)},
                          .place = location_of(&change.frame()),
                          .what = what,
                          .code = change.frame().text});
  }
  return lines;
}

OrderedJson line_changes_json(const std::vector<LineChange>& changes) {
  OrderedJson list = OrderedJson::array();
  for (const LineChange& change : changes) {
    const auto place = [](const Frame* frame) {
      return frame != nullptr ? OrderedJson(location_of(frame)) : OrderedJson();
    };
    list.push_back({{"base", place(change.base)},
                    {"new", place(change.next)},
                    {"text", change.frame().text},
                    {"base_bytes", change.base_bytes},
                    {"new_bytes", change.next_bytes},
                    {"change_bytes", change.growth()}});
  }
  return list;
}

}  // namespace memprof::render
