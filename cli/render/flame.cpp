#include "cli/render/flame.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/view.hpp"
#include "memprof/error.hpp"
#include "profile/lines.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

/// Of the whole width. A narrower box could not be seen, or pointed at.
constexpr std::int64_t most_boxes_in_a_row = 500;
/// The innermost ones are kept.
constexpr std::size_t most_rows = 40;

struct FlameNode {
  /// What it is in both runs of a comparison, where its line may have moved.
  std::string key;
  std::string name;
  std::string about;
  bool own = false;
  std::int64_t base_bytes = 0;
  std::int64_t bytes = 0;
  std::map<Hue, std::int64_t> hues;
  std::vector<FlameNode> children;

  /// In a comparison, what has gone takes room too.
  std::int64_t width() const {
    std::int64_t sum = 0;
    for (const FlameNode& child : children) sum += child.width();
    return children.empty() ? std::max(base_bytes, bytes) : sum;
  }
};

std::string frame_name(const Frame& frame) {
  if (frame.line == 0) return frame.function;
  return frame.own ? location_of(&frame) + " " + frame.function
                   : fmt::format("{} ({})", frame.function, location_of(&frame));
}

/// Of the libraries' frames, only the modules, the line that a report names, and the last. The
/// stack ends in its role.
std::vector<FlameNode> path_of(const Stacks& stacks, const CallStack& stack) {
  const std::array named = {holder_of(stacks, stack), library_frame_of(stacks, stack)};
  std::vector<FlameNode> path;
  std::string outer_module;
  for (const std::int64_t& at : stack.frames) {
    const Frame& frame = stacks.frames[at];
    const bool is_telling =
        frame.own || frame.file == module_file || std::ranges::count(named, &frame) > 0;
    if (!is_telling && &at != &stack.frames.back()) continue;
    path.push_back({.key = frame.file + '\n' + frame.function + '\n' + frame.text +
                           (frame.own ? "" : std::to_string(frame.line)),
                    .name = frame_name(frame),
                    .about = frame.text,
                    .own = frame.own});
    if (frame.file != module_file) continue;
    // The box above has the start of its name.
    if (frame.function.starts_with(outer_module)) path.back().name.erase(0, outer_module.size());
    outer_module = frame.function.substr(0, frame.function.find(' ')) + '.';
  }
  if (path.size() > most_rows) path.erase(path.begin(), path.end() - most_rows);
  if (path.empty()) path.push_back({.name = location_of(nullptr)});
  const std::string role = stack.role.empty() ? "tensors" : part_for_role(stack.role, 0).name;
  path.push_back({.key = role, .name = role, .about = joined(stack.shapes)});
  return path;
}

void add_stacks(const Stacks& stacks, std::int64_t FlameNode::* side, FlameNode& root) {
  for (const CallStack& stack : stacks.at_peak) {
    const auto count = [&](FlameNode& node) {
      node.*side += stack.bytes;
      node.hues[part_for_role(stack.role, 0).hue] += stack.bytes;
    };
    FlameNode* node = &root;
    count(root);
    for (FlameNode& step : path_of(stacks, stack)) {
      const auto found = std::ranges::find(node->children, step.key, &FlameNode::key);
      node =
          found != node->children.end() ? &*found : &node->children.emplace_back(std::move(step));
      count(*node);
    }
  }
}

FlameBox box_of(const FlameNode& node, std::int64_t whole, bool compares, Units units) {
  const std::int64_t growth = node.bytes - node.base_bytes;
  FlameBox box{.name = node.name,
               .size = compares ? signed_size(growth, units) : format_size(node.bytes, units),
               .about = node.about,
               .width = node.width(),
               .own = node.own};
  if (compares) {
    box.about =
        fmt::format("from {} to {}{}{}", format_size(node.base_bytes, units),
                    format_size(node.bytes, units), node.about.empty() ? "" : ": ", node.about);
    box.growth = share_of(growth, box.width);
  } else if (const auto most = std::ranges::max_element(node.hues, {},
                                                        [](const auto& one) { return one.second; });
             most != node.hues.end() && most->second >= node.bytes - node.bytes / 10) {
    box.hue = most->first;
  }
  for (const FlameNode& child : node.children) {
    if (child.width() > whole / most_boxes_in_a_row)
      box.children.push_back(box_of(child, whole, compares, units));
  }
  std::ranges::stable_sort(box.children, std::greater{}, &FlameBox::width);
  return box;
}

/// One name of a folded stack, in which a semicolon would start another.
std::string folded_name(const std::string& name) {
  std::string text = printable(name);
  std::ranges::replace(text, ';', ',');
  return text;
}

}  // namespace

Section flame_graph(const Run& run, Units units) {
  if (!run.stacks) return {};
  FlameNode root{.name = "tensors at the peak"};
  add_stacks(*run.stacks, &FlameNode::bytes, root);
  FlameGraph graph{.title = "The peak, by call stack",
                   .root = box_of(root, root.width(), false, units)};
  for (const CallStack& stack : run.stacks->at_peak) {
    if (!stack.role.empty() && stack.bytes > graph.root.width / most_boxes_in_a_row)
      graph.legend.push_back(part_for_role(stack.role, stack.bytes));
  }
  return {graph};
}

Section differential_flame_graph(const Run& base, const Run& next, Units units) {
  if (!base.stacks || !next.stacks) return {};
  FlameNode root{.name = "tensors at the peak"};
  // The new run first, so that a line that has moved is shown where it now is.
  add_stacks(*next.stacks, &FlameNode::bytes, root);
  add_stacks(*base.stacks, &FlameNode::base_bytes, root);
  return {FlameGraph{.title = "What changed at the peak: red grew, and blue shrank",
                     .root = box_of(root, root.width(), true, units)}};
}

std::string to_folded(const Profile& profile) {
  std::string text;
  for (const Run& run : profile.runs) {
    const Stacks stacks = run.stacks.value_or(Stacks{});
    for (const CallStack& stack : stacks.at_peak) {
      std::vector<std::string> names;
      if (profile.runs.size() > 1) names.push_back(folded_name(run.id));
      for (const std::int64_t at : stack.frames)
        names.push_back(folded_name(frame_name(stacks.frames[at])));
      if (stack.frames.empty()) names.push_back(location_of(nullptr));
      if (!stack.role.empty()) names.push_back("[" + folded_name(stack.role) + "]");
      text += fmt::format("{} {}\n", joined(names, ";"), stack.bytes);
    }
  }
  if (text.empty())
    throw InputError(
        "this profile has no stacks; those of `memprof exec`, of the library and of PyTorch's "
        "snapshots do");
  return text;
}

}  // namespace memprof::render
