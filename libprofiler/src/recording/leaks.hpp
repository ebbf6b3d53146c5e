// Finds the stacks that allocate at every step and never free.
#pragma once

#include <deque>
#include <optional>

#include "memprof/stacks.hpp"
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

/// What a source knows of a program's rhythm.
struct Steps {
  StepEnds requests;
  /// Of an optimiser. By these, an evaluation after a training loop takes no time.
  StepEnds updates;
  /// The ledger's sequence number when a phase last began or ended.
  std::uint64_t last_phase = 0;
  /// With NVTX ranges as phases, one may lie around the whole loop.
  bool has_ranges = false;
};

struct LeakedBlocks {
  Leak leak;
  Ledger::Blocks blocks;
};

/// As of the ledger's last allocation, or else of its peak, since a program may free what it leaked
/// as it ends. Unset where nothing grows, or too little to matter.
std::optional<LeakedBlocks> find_leak(const Ledger& ledger, const Steps& steps);

}  // namespace memprof
