// A profile's stacks, summed by the line that a reader should look at.
#pragma once

#include <span>

#include "memprof/stacks.hpp"

namespace memprof {

/// It points into the Stacks.
struct SourceLine {
  /// Null for tensors with no stack.
  const Frame* frame = nullptr;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  /// Largest first.
  std::vector<const CallStack*> stacks;
};

/// The innermost frame that is the program's own; or else the innermost outside PyTorch; or else
/// the outermost. Null for an empty stack.
const Frame* holder_of(const Stacks& stacks, const CallStack& stack);

/// What its holder calls: the innermost line outside PyTorch, or else one of PyTorch's. Null if
/// there is none, or a module's name says it all.
const Frame* library_frame_of(const Stacks& stacks, const CallStack& stack);

/// Largest first.
std::vector<SourceLine> by_line(const Stacks& stacks, std::span<const CallStack> list);

/// As "train.py:6", or the function where there is no line.
std::string location_of(const Frame* frame);

}  // namespace memprof
