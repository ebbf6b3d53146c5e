#include "analysis/line_changes.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "profile/lines.hpp"

namespace memprof {
namespace {

/// Ways to tell that two lines are one, surest first. An empty key pairs with nothing.
constexpr std::array<std::string (*)(const Frame&), 5> line_keys = {
    // It is untouched.
    [](const Frame& f) { return location_of(&f) + '\n' + f.text; },
    // It moved within its function.
    [](const Frame& f) { return f.text.empty() ? "" : f.file + '\n' + f.function + '\n' + f.text; },
    // It moved anywhere.
    [](const Frame& f) { return f.text; },
    // It was edited where it stands.
    [](const Frame& f) { return location_of(&f) + '\n' + f.function; },
    // It has no text, and keeps its order in its function.
    [](const Frame& f) { return f.text.empty() ? f.file + '\n' + f.function : ""; },
};

std::vector<SourceLine> in_source_order(const Stacks& stacks) {
  std::vector<SourceLine> lines = by_line(stacks, stacks.at_peak);
  std::erase_if(lines, [](const SourceLine& line) { return line.frame == nullptr; });
  std::ranges::stable_sort(lines, {}, [](const SourceLine& line) { return line.frame->line; });
  return lines;
}

}  // namespace

std::vector<LineChange> changed_lines(const Run& base, const Run& next, int direction) {
  if (!base.stacks || !next.stacks) return {};
  std::vector<LineChange> changes;
  for (const SourceLine& line : in_source_order(*base.stacks))
    changes.push_back({.base = line.frame, .base_bytes = line.bytes});
  std::vector<SourceLine> unpaired = in_source_order(*next.stacks);
  for (const auto key_of : line_keys) {
    std::map<std::string, std::deque<LineChange*>> open;
    for (LineChange& change : changes) {
      if (change.next == nullptr) open[key_of(*change.base)].push_back(&change);
    }
    open.erase("");
    std::erase_if(unpaired, [&](const SourceLine& line) {
      std::deque<LineChange*>& twins = open[key_of(*line.frame)];
      if (twins.empty()) return false;
      twins.front()->next = line.frame;
      twins.front()->next_bytes = line.bytes;
      twins.pop_front();
      return true;
    });
  }
  for (const SourceLine& line : unpaired)
    changes.push_back({.next = line.frame, .next_bytes = line.bytes});
  std::erase_if(changes, [](const LineChange& change) { return change.growth() == 0; });
  std::ranges::stable_sort(changes, std::greater{},
                           [&](const LineChange& change) { return direction * change.growth(); });
  return changes;
}

}  // namespace memprof
