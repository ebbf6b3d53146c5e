// For a source that learns what a block is for only later: what lets the past be corrected.
#pragma once

#include <algorithm>
#include <map>

#include "recording/ledger.hpp"

namespace memprof {

/// The live bytes at one instant.
struct Instant {
  Split split;
  /// The ledger's.
  std::uint64_t sequence = 0;

  static Instant of(const Ledger& ledger) { return {ledger.current(), ledger.sequence()}; }

  /// Moves a block that is still live, if it was by then.
  void retag(const Ledger::Block& block, Category category) {
    if (block.sequence > sequence) return;
    split[block.category] -= block.bytes;
    split[category] += block.bytes;
  }
};

/// The high-water mark of one category, which any live block may join or leave from its birth on.
/// Each call names a block by its sequence number.
class RevisablePeak {
 public:
  void allocate(std::uint64_t block, std::int64_t total_bytes) {
    highest_.emplace_hint(highest_.end(), block, total_bytes);
  }

  void free(std::uint64_t block) {
    const auto stretch = highest_.find(block);
    if (stretch == highest_.begin() || stretch == highest_.end()) return;
    std::int64_t& before = std::prev(stretch)->second;
    before = std::max(before, stretch->second);
    highest_.erase(stretch);
  }

  /// Adds `bytes` to every total since the block's birth.
  void revise(std::uint64_t block, std::int64_t bytes) {
    for (auto at = highest_.find(block); at != highest_.end(); ++at) at->second += bytes;
  }

  std::int64_t bytes() const {
    std::int64_t most = 0;
    for (const auto& [block, total] : highest_) most = std::max(most, total);
    return most;
  }

 private:
  /// The highest total from each live block's birth to the next one's.
  std::map<std::uint64_t, std::int64_t> highest_ = {{0, 0}};
};

}  // namespace memprof
