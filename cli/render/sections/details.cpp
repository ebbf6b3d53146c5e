// Lists of places: where values were missed, and where the largest tensors were made.
#include <fmt/format.h>

#include <algorithm>

#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"

namespace memprof::render {
namespace {

constexpr std::size_t places_shown = 5;
constexpr std::size_t groups_shown = 8;

}  // namespace

Section doubt_section(const View& view) {
  const std::vector<ReadBack>& reads = view.first.unanswered_reads;
  if (reads.empty()) return {};
  Section section = {Paragraph{.text = "THIS RESULT MAY BE WRONG: the program read values that a "
                                       "virtual GPU does not compute, and "
                                       "got zeros. If it only printed or stored them, the result "
                                       "stands; if it branched on them or "
                                       "sized a tensor by them, a real card may need more or less.",
                               .tone = Tone::bad}};
  for (std::size_t i = 0; i < std::min(places_shown, reads.size()); ++i) {
    section.emplace_back(remark(fmt::format("{} time{} at {}", reads[i].count,
                                            reads[i].count == 1 ? "" : "s", reads[i].place)));
  }
  if (reads.size() > places_shown) {
    section.emplace_back(remark(fmt::format("and at {} more places, which the profile lists.",
                                            reads.size() - places_shown)));
  }
  return section;
}

Section totals_section(const View& view) {
  const Memory& m = view.first.memory;
  if (m.at_peak || (view.first.workload && !m.peak_bytes)) return {};
  Table table{
      .columns = {{.title = "Memory at its highest", .align = Align::left}, {.title = "size"}}};
  const auto add = [&](const std::string& name, std::optional<std::int64_t> bytes) {
    if (!bytes) return;
    const std::int64_t whole =
        std::max(m.footprint_bytes.value_or(0), m.peak_reserved_bytes.value_or(*bytes));
    table.rows.push_back(
        {{.text = name},
         {.text = view.size(*bytes), .bar = Bar{.share = share_of(*bytes, whole)}}});
  };
  add(is_plain_cuda(view.profile) ? "  buffers, as requested" : "  tensors, as requested",
      m.peak_bytes);
  add("  managed", m.managed_bytes);
  add("  allocated", m.peak_allocated_bytes);
  add("  reserved", m.peak_reserved_bytes);
  for (const Part& part : outside_parts(view.first)) add("  " + part.name, part.bytes);
  add("  nvidia-smi would show", m.footprint_bytes);
  if (table.rows.empty()) return {};
  return {table, remark("No split: " + why_missing(view.first, "at_peak") + ".")};
}

Section tensors_section(const View& view) {
  const std::vector<const Series*> shown = view.focused();
  if (shown.empty() || shown[0]->focus->memory.groups_at_peak.empty()) return {};
  const std::vector<TensorGroup>& groups = shown[0]->focus->memory.groups_at_peak;
  const bool by_line = view.profile.producer == Producer::imported;
  Table table{.columns = {{.title = by_line ? "Largest at the peak, by source line"
                                            : "Largest at the peak, " + shown[0]->title,
                           .align = Align::left},
                          {.title = "tensors"},
                          {.title = "size"}}};
  for (std::size_t i = 0; i < std::min(groups_shown, groups.size()); ++i) {
    const TensorGroup& group = groups[i];
    std::string place = group.module.empty() ? "(no name)" : group.module;
    if (!by_line) place = part_of(group).name + (group.module.empty() ? "" : " in " + group.module);
    table.rows.push_back(
        {{.text = "  " + place},
         {.text = std::to_string(group.tensors)},
         {.text = view.size(group.bytes),
          .bar = Bar{.share = share_of(group.bytes, groups[0].bytes), .hue = part_of(group).hue}}});
  }
  return {table};
}

}  // namespace memprof::render
