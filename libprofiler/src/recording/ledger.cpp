#include "recording/ledger.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

namespace memprof {
namespace {

std::vector<Ledger::Group> largest_first(std::vector<Ledger::Group> groups) {
  std::ranges::stable_sort(groups, std::greater{},
                           [](const Ledger::Group& g) { return g.amount.bytes; });
  return groups;
}

}  // namespace

Ledger::Tally& Ledger::tally_for_change(const Block& block) {
  const std::size_t index = block.region * role_count + static_cast<std::size_t>(block.role);
  if (index >= tallies_.size()) tallies_.resize(index + 1);
  Tally& tally = tallies_[index];
  if (tally.saved_for_peak != peak_sequence_) {
    tally.at_peak = tally.now;
    tally.saved_for_peak = peak_sequence_;
  }
  return tally;
}

void Ledger::count(const Block& block, int sign) {
  Amount& amount = tally_for_change(block).now;
  amount.bytes += sign * block.bytes;
  amount.blocks += sign;
  total_bytes_ += sign * block.bytes;
  roles_[block.role] += sign * block.bytes;
  const Category of = category_of(block.role);
  current_[of] += sign * block.bytes;
  high_water_[of] = std::max(high_water_[of], current_[of]);
}

void Ledger::count_at_peak(const Block& block, int sign) {
  if (block.sequence > peak_sequence_) return;
  Amount& amount = tally_for_change(block).at_peak;
  amount.bytes += sign * block.bytes;
  amount.blocks += sign;
  at_peak_[block.role] += sign * block.bytes;
}

void Ledger::allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
  const Block block{
      .bytes = bytes, .sequence = ++sequence_, .region = origin.region, .role = origin.role};
  auto [place, is_new] = blocks_.try_emplace(address, block);
  if (!is_new) count(std::exchange(place.value(), block), -1);
  count(block, 1);

  for (OpenWatch& watch : watches_) watch.peak_bytes = std::max(watch.peak_bytes, total_bytes_);
  if (total_bytes_ > peak_bytes_) {
    peak_bytes_ = total_bytes_;
    at_peak_ = roles_;
    peak_sequence_ = sequence_;
    peak_phase_ = origin.phase;
  }
}

void Ledger::adopt(std::uintptr_t address, std::int64_t bytes, Role role) {
  const Block block{.bytes = bytes, .sequence = 0, .region = 0, .role = role};
  if (!blocks_.try_emplace(address, block).second) return;
  high_water_[category_of(role)] += bytes;
  count(block, 1);
  count_at_peak(block, 1);
  peak_bytes_ += bytes;
  for (OpenWatch& watch : watches_) watch.peak_bytes += bytes;
}

bool Ledger::free(std::uintptr_t address) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return false;
  count(found->second, -1);
  blocks_.erase(found);
  return true;
}

bool Ledger::tag(std::uintptr_t address, Role role, NameId region) {
  auto found = blocks_.find(address);
  if (found == blocks_.end()) return false;
  Block& block = found.value();
  count(block, -1);
  count_at_peak(block, -1);
  block.role = role;
  if (region != 0) block.region = region;
  count(block, 1);
  count_at_peak(block, 1);
  return true;
}

const Ledger::Block* Ledger::find(std::uintptr_t address) const {
  const auto found = blocks_.find(address);
  return found == blocks_.end() ? nullptr : &found->second;
}

std::vector<std::uintptr_t> Ledger::addresses() const {
  std::vector<std::uintptr_t> all;
  all.reserve(blocks_.size());
  for (const auto& [address, block] : blocks_) all.push_back(address);
  return all;
}

Ledger::Watch Ledger::begin_watch() {
  watches_.push_back({.id = ++last_watch_, .peak_bytes = total_bytes_});
  return last_watch_;
}

std::int64_t Ledger::watched_peak(Watch watch) const {
  const auto found = std::ranges::find(watches_, watch, &OpenWatch::id);
  return found == watches_.end() ? 0 : found->peak_bytes;
}

void Ledger::end_watch(Watch watch) {
  std::erase_if(watches_, [watch](const OpenWatch& open) { return open.id == watch; });
}

std::vector<Ledger::Group> Ledger::groups_at_peak() const {
  std::vector<Group> groups;
  for (std::size_t index = 0; index < tallies_.size(); ++index) {
    const Tally& tally = tallies_[index];
    const Amount& amount = tally.saved_for_peak == peak_sequence_ ? tally.at_peak : tally.now;
    if (amount.blocks == 0) continue;
    groups.push_back({.region = static_cast<NameId>(index / role_count),
                      .role = static_cast<Role>(index % role_count),
                      .amount = amount});
  }
  return largest_first(std::move(groups));
}

std::vector<Ledger::Block> Ledger::largest_blocks(std::size_t count) const {
  std::vector<Block> live;
  live.reserve(blocks_.size());
  for (const auto& [address, block] : blocks_) live.push_back(block);
  std::vector<Block> largest(std::min(count, live.size()));
  const auto rank = [](const Block& block) { return std::pair(-block.bytes, block.sequence); };
  std::ranges::partial_sort_copy(live, largest, {}, rank, rank);
  return largest;
}

std::vector<Ledger::Group> Ledger::survivors() const {
  std::map<std::pair<NameId, Role>, Amount> amounts;
  for (const auto& [address, block] : blocks_) {
    if (block.sequence <= sequence_ / 4 || block.sequence > sequence_ - sequence_ / 10) continue;
    Amount& amount = amounts[{block.region, block.role}];
    amount.bytes += block.bytes;
    ++amount.blocks;
  }
  std::vector<Group> groups;
  groups.reserve(amounts.size());
  for (const auto& [key, amount] : amounts) {
    groups.push_back({.region = key.first, .role = key.second, .amount = amount});
  }
  return largest_first(std::move(groups));
}

}  // namespace memprof
