// Finds the stacks that allocate at every step and never free.
#pragma once

#include <deque>
#include <optional>

#include "recording/ledger.hpp"

namespace memprof {

/// Where a program's steps end, as the ledger's sequence numbers.
class StepEnds {
 public:
  void add(std::uint64_t sequence);
  /// The step in which a block was allocated, from 0. Only the latest steps are told apart.
  std::int64_t step_of(std::uint64_t sequence) const;

 private:
  std::deque<std::uint64_t> latest_;
  std::int64_t forgotten_ = 0;
};

struct LeakedBlocks {
  Leak leak;
  Ledger::Blocks blocks;
};

/// As of the ledger's last allocation, since a program may free what it leaked as it shuts down.
/// Unset where nothing grows, or too little to matter.
std::optional<LeakedBlocks> find_leak(const Ledger& ledger, const StepEnds& steps);

}  // namespace memprof
