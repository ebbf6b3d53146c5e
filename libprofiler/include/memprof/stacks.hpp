// Where a run's memory was allocated. docs/profile.md defines every field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace memprof {

struct Frame {
  /// Relative to the project, or to the folder of installed packages. The name of the binary where
  /// that has no debug information.
  std::string file;
  /// 0 if it is not known.
  std::int64_t line = 0;
  std::string function;
  /// Whether it is the program's own code, and not a library's.
  bool own = false;
  /// The source of an own line, where it could be read.
  std::string text;

  bool operator==(const Frame&) const = default;
};

/// The live tensors of one role that one chain of calls allocated.
struct CallStack {
  /// Places in Stacks::frames, outermost first. Empty for tensors that have no stack, and for the
  /// sum of those whose stacks were too small to list.
  std::vector<std::int64_t> frames;
  /// Empty where the source does not know roles.
  std::string role;
  std::string module;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  /// Of its largest tensors, as "float32[1000, 32000]", where they were seen.
  std::vector<std::string> shapes;
};

/// Each list is largest first.
struct Stacks {
  std::vector<Frame> frames;
  /// Sums to the peak.
  std::vector<CallStack> at_peak;
  /// When memory ran out.
  std::vector<CallStack> at_failure;
  /// Sums to Leak::bytes.
  std::vector<CallStack> leaking;
  /// Whether any stack of a Python program, listed or not, was of a backward pass.
  bool has_backward = false;
};

/// Tensors that each step of a program adds, and none frees.
struct Leak {
  /// So far.
  std::int64_t bytes = 0;
  std::int64_t bytes_per_step = 0;
  /// That the program took: its outermost phases, or else the rounds of the loop that leaks.
  std::int64_t steps = 0;
  /// Without them, a loop over a model's layers cannot be told from one over steps.
  bool has_phases = true;
};

}  // namespace memprof
