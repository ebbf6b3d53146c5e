// The lines of a program that hold its memory.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "base/text.hpp"
#include "cli/render/flame.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/lines.hpp"

namespace memprof::render {
namespace {

constexpr std::size_t lines_shown = 5;
constexpr std::size_t roles_shown = 2;
constexpr std::size_t callees_shown = 3;
/// Of all that a list holds.
constexpr std::int64_t parts_worth_a_row = 50;

/// What some stacks have in common, and their bytes.
struct StackShare {
  std::string name;
  std::int64_t bytes = 0;
  const CallStack* largest = nullptr;
};

std::vector<StackShare> shares_by(const SourceLine& line, const auto& name_of_stack) {
  std::vector<StackShare> shares;
  for (const CallStack* stack : line.stacks) {
    const std::string name = name_of_stack(*stack);
    auto share = std::ranges::find(shares, name, &StackShare::name);
    if (share == shares.end()) share = shares.insert(share, {name, 0, stack});
    share->bytes += stack->bytes;
  }
  std::ranges::stable_sort(shares, std::greater{}, &StackShare::bytes);
  return shares;
}

std::string role_words(const CallStack& stack) {
  return stack.role.empty() ? "" : part_for_role(stack.role, 0).name;
}

/// As "layers.*.mlp (LlamaMLP), modeling_llama.py:176".
std::string callee_words(const Stacks& stacks, const CallStack& stack) {
  // The layers of a bare Sequential have only numbers for names.
  const bool is_named = stack.module.find_first_not_of("*.") != std::string::npos;
  std::vector<std::string> words = {is_named ? stack.module : ""};
  if (const Frame* frame = library_frame_of(stacks, stack)) {
    const std::string place =
        frame->function.find("::") != std::string::npos ? frame->function : location_of(frame);
    words.push_back(place.substr(place.rfind('/') + 1));
  }
  std::erase(words, "");
  return joined(words);
}

SourceLines::Row row_of(const Stacks& stacks, const SourceLine& line, std::int64_t total,
                        Units units) {
  const std::vector<StackShare> roles = shares_by(line, role_words);
  std::vector<std::string> what;
  for (const StackShare& role : roles | std::views::take(roles_shown)) {
    if (!role.name.empty() && role.bytes > line.bytes / parts_worth_a_row)
      what.push_back(role.name);
  }
  what.push_back(counted(line.tensors, "tensor"));
  SourceLines::Row row{.size = format_size(line.bytes, units),
                       .bar = {.share = share_of(line.bytes, total),
                               .hue = part_for_role(roles[0].largest->role, 0).hue},
                       .place = location_of(line.frame),
                       .what = joined(what),
                       .code = line.frame != nullptr ? line.frame->text : ""};
  const std::vector<StackShare> callees = shares_by(line, [&](const CallStack& stack) {
    const std::string callee = callee_words(stacks, stack);
    return roles.size() > 1 && !callee.empty() ? role_words(stack) + " in " + callee
           : callee.empty()                    ? ""
                                               : "in " + callee;
  });
  for (const auto& [name, bytes, largest] : callees | std::views::take(callees_shown)) {
    if (!row.beneath.empty() && bytes < total / parts_worth_a_row) break;
    std::vector<std::string> words = {name, joined(largest->shapes)};
    std::erase(words, "");
    if (!words.empty())
      row.beneath.push_back((callees.size() > 1 ? format_size(bytes, units) + " " : "") +
                            joined(words, ": "));
  }
  return row;
}

}  // namespace

SourceLines lines_of(const Stacks& stacks, const std::vector<CallStack>& list, Units units) {
  const std::vector<SourceLine> lines = by_line(stacks, list);
  std::int64_t total = 0;
  for (const SourceLine& line : lines) total += line.bytes;
  SourceLines shown;
  for (const SourceLine& line : lines | std::views::take(lines_shown)) {
    if (line.bytes >= total / parts_worth_a_row)
      shown.rows.push_back(row_of(stacks, line, total, units));
  }
  return shown;
}

Section lines_section(const View& view) {
  const Run& run = view.first;
  // The lines of such a leak, which come first, are those of the peak.
  const bool is_all_leak = run.leak && run.leak->bytes > run.memory.peak_bytes.value_or(0) / 4 * 3;
  if (!run.stacks || is_all_leak) return {};
  const bool failed = is_cut_short(run) && !run.stacks->at_failure.empty();
  const SourceLines lines =
      lines_of(*run.stacks, failed ? run.stacks->at_failure : run.stacks->at_peak, view.units);
  Section section = {Paragraph{.text = failed ? "Lines that held the memory when it failed"
                                              : "Lines that hold the peak",
                               .tone = Tone::strong},
                     lines};
  const auto lacks_line = [](const Frame& frame) { return frame.own && frame.line == 0; };
  const auto has_line = [](const Frame& frame) { return frame.own && frame.line > 0; };
  if (std::ranges::any_of(run.stacks->frames, lacks_line) &&
      std::ranges::none_of(run.stacks->frames, has_line))
    section.emplace_back(remark(
        "These are functions. For lines, build the program with -g, and profile it with memprof."));
  return section;
}

Section flame_section(const View& view) { return flame_graph(view.first, view.units); }

}  // namespace memprof::render
