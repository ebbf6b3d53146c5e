// For a source that learns what a block is for only later: what lets the past be corrected.
#pragma once

#include <algorithm>
#include <map>

#include "recording/ledger.hpp"

namespace memprof {

/// The live bytes at one instant.
struct Instant {
  RoleSplit split;
  /// The ledger's.
  std::uint64_t sequence = 0;

  static Instant of(const Ledger& ledger) { return {ledger.roles(), ledger.sequence()}; }

  /// Moves a block that is still live, if it was by then.
  void retag(const Ledger::Block& block, Role role) {
    if (block.sequence > sequence) return;
    split[block.role] -= block.bytes;
    split[role] += block.bytes;
  }

  void withdraw(const Ledger::Block& block) {
    if (block.sequence <= sequence) split[block.role] -= block.bytes;
  }
};

/// For each phase, the highest total that a block of each role has made.
class HighPoints {
 public:
  void record(const Ledger& ledger, const Origin& origin) {
    Instant& highest = points_[{origin.phase, origin.role}];
    if (ledger.total_bytes() >= highest.split.total()) highest = Instant::of(ledger);
  }

  void retag(const Ledger::Block& block, Role role) {
    for (auto& [key, instant] : points_) instant.retag(block, role);
  }

  const auto& points() const { return points_; }

 private:
  std::map<std::pair<NameId, Role>, Instant> points_;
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
