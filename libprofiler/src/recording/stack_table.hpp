// Turns live blocks into the stacks of a profile.
#pragma once

#include <functional>

#include "recording/phase_book.hpp"

namespace memprof {

/// The blocks that a profile's stacks describe.
struct HeldBlocks {
  Ledger::Blocks at_peak;
  Ledger::Blocks at_failure;
  Ledger::Blocks leaking;
};

/// What a source knows of its stacks. It is asked only about those that are reported.
struct StackSource {
  /// Outermost first.
  std::function<std::vector<Frame>(StackId)> frames;
  /// Of the regions. Unset where those are no modules.
  Names modules;
  /// Of the tensors of so many bytes that a stack made. It may be unset.
  std::function<std::vector<std::string>(StackId, std::int64_t bytes)> shapes;
  bool knows_roles = true;
};

/// Unset if no block has a stack.
std::optional<Stacks> describe_stacks(const HeldBlocks& held, const StackSource& source);

}  // namespace memprof
