#include "profile/lines.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "profile/runs.hpp"

namespace memprof {
namespace {

bool is_outside_pytorch(const Frame& frame) {
  // A file with no folder is of Python itself, or generated.
  return frame.line > 0 && frame.file.find('/') != std::string::npos &&
         !frame.file.starts_with("torch/") && frame.function.find("::") == std::string::npos;
}

}  // namespace

const Frame* holder_of(const Stacks& stacks, const CallStack& stack) {
  const Frame* outside = nullptr;
  for (const std::int64_t at : stack.frames | std::views::reverse) {
    const Frame& frame = stacks.frames[at];
    if (frame.own) return &frame;
    if (outside == nullptr && is_outside_pytorch(frame)) outside = &frame;
  }
  return outside != nullptr || stack.frames.empty() ? outside : &stacks.frames[stack.frames[0]];
}

const Frame* library_frame_of(const Stacks& stacks, const CallStack& stack) {
  const Frame* holder = holder_of(stacks, stack);
  const Frame* entry = nullptr;
  for (const std::int64_t at : stack.frames | std::views::reverse) {
    const Frame& frame = stacks.frames[at];
    if (&frame == holder) break;
    if (is_outside_pytorch(frame)) return &frame;
    if (frame.file == module_file) break;
    // In C++ the operator is the outermost frame, and in Python the innermost.
    if (entry == nullptr || frame.function.find("::") != std::string::npos) entry = &frame;
  }
  // A module's name says more than a line of PyTorch's would.
  const bool is_native = entry != nullptr && entry->function.find("::") != std::string::npos;
  return stack.module.empty() || is_native ? entry : nullptr;
}

std::vector<SourceLine> by_line(const Stacks& stacks, std::span<const CallStack> list) {
  std::vector<SourceLine> lines;
  std::map<const Frame*, std::size_t> places;
  for (const CallStack& stack : list) {
    const Frame* frame = holder_of(stacks, stack);
    const auto [place, is_new] = places.try_emplace(frame, lines.size());
    SourceLine& line =
        is_new ? lines.emplace_back(SourceLine{.frame = frame}) : lines[place->second];
    line.bytes += stack.bytes;
    line.tensors += stack.tensors;
    line.stacks.push_back(&stack);
  }
  std::ranges::stable_sort(lines, std::greater{}, &SourceLine::bytes);
  return lines;
}

std::string location_of(const Frame* frame) {
  if (frame == nullptr) return "(no stack)";
  return frame->line > 0 ? frame->file + ":" + std::to_string(frame->line) : frame->function;
}

}  // namespace memprof
