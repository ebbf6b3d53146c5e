#include "recording/ledger.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include <utility>

namespace memprof {
namespace {

ThreadId thread_for(Role role, ThreadId allocator) {
  if (allocator == no_thread || role == Role::workspace) return no_thread;
  return category_of(role) == Category::weights ? first_thread : allocator;
}

}  // namespace

void Ledger::count(const Block& block, int sign) {
  total_bytes_ += sign * block.bytes;
  roles_[block.role] += sign * block.bytes;
  const Category of = category_of(block.role);
  current_[of] += sign * block.bytes;
  high_water_[of] = std::max(high_water_[of], current_[of]);
}

void Ledger::count_at_peak(const Block& block, int sign) {
  if (block.sequence <= peak_sequence_) at_peak_[block.role] += sign * block.bytes;
}

void Ledger::add_caller(const Block& block) {
  threads_.add(block.thread, block.bytes);
  freed_since_allocation_.clear();
  if (block.stack >= stacks_.size()) stacks_.resize(block.stack + 1);
  StackCount& made = stacks_[block.stack];
  if (made.first == 0) made.first = sequence_;
  made.last = sequence_;
  if (++made.live > made.most) made.last_high = sequence_;
  made.most = std::max(made.most, made.live);
}

void Ledger::remove_caller(const Block& block) {
  threads_.remove(block.thread, block.bytes);
  freed_since_allocation_.push_back(block);
  --stacks_[block.stack].live;
}

void Ledger::retire(const Block& block) {
  if (block.sequence <= peak_sequence_) freed_since_peak_.push_back(block);
  count(block, -1);
  if (block.stack != 0) remove_caller(block);
}

void Ledger::allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
  const Block block{
      .bytes = bytes,
      .sequence = ++sequence_,
      .region = origin.region,
      .role = origin.role,
      .thread = origin.stack != 0 ? thread_for(origin.role, origin.thread) : no_thread,
      .stack = origin.stack};
  auto [place, is_new] = blocks_.try_emplace(address, block);
  if (!is_new) retire(std::exchange(place.value(), block));
  count(block, 1);
  if (block.stack != 0) add_caller(block);

  for (OpenWatch& watch : watches_) watch.peak_bytes = std::max(watch.peak_bytes, total_bytes_);
  if (total_bytes_ > peak_bytes_) {
    if (!freed_since_peak_.empty()) {
      earlier_.bytes = peak_bytes_;
      earlier_.sequence = peak_sequence_;
      earlier_.phase = peak_phase_;
      earlier_.freed.swap(freed_since_peak_);
    }
    peak_bytes_ = total_bytes_;
    at_peak_ = roles_;
    peak_sequence_ = sequence_;
    peak_phase_ = origin.phase;
    freed_since_peak_.clear();
  }
}

void Ledger::adopt(std::uintptr_t address, std::int64_t bytes, Role role) {
  const Block block{.bytes = bytes, .role = role};
  if (!blocks_.try_emplace(address, block).second) return;
  high_water_[category_of(role)] += bytes;
  count(block, 1);
  count_at_peak(block, 1);
  peak_bytes_ += bytes;
  earlier_.bytes += bytes;
  for (OpenWatch& watch : watches_) watch.peak_bytes += bytes;
}

void Ledger::split(std::uintptr_t address, std::uintptr_t rest) {
  auto found = blocks_.find(address);
  if (found == blocks_.end()) return;
  Block part = found->second;
  found.value().bytes = static_cast<std::int64_t>(rest - address);
  part.bytes -= found->second.bytes;
  blocks_[rest] = part;
  if (part.stack != 0) ++stacks_[part.stack].live;
}

void Ledger::withdraw(std::uintptr_t address) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return;
  const Block block = found->second;
  blocks_.erase(found);
  count(block, -1);
  count_at_peak(block, -1);
  if (block.stack != 0) {
    threads_.remove(block.thread, block.bytes);
    --stacks_[block.stack].live;
  }
  const auto lower = [&](std::int64_t& most, std::int64_t now) {
    most = std::max(most - block.bytes, now);
  };
  lower(high_water_[category_of(block.role)], current_[category_of(block.role)]);
  for (OpenWatch& watch : watches_) lower(watch.peak_bytes, total_bytes_);
  peak_bytes_ = at_peak_.total();
  if (earlier_.bytes > peak_bytes_) prefer_earlier_peak();
}

void Ledger::prefer_earlier_peak() {
  Blocks freed = earlier_.freed;
  std::ranges::copy_if(freed_since_peak_, std::back_inserter(freed),
                       [&](const Block& block) { return block.sequence <= earlier_.sequence; });
  RoleSplit split;
  for (const Block& block : with_live(freed, earlier_.sequence)) split[block.role] += block.bytes;
  earlier_.bytes = split.total();
  if (earlier_.bytes <= peak_bytes_) return;
  at_peak_ = split;
  peak_bytes_ = earlier_.bytes;
  peak_sequence_ = earlier_.sequence;
  peak_phase_ = earlier_.phase;
  freed_since_peak_ = std::move(freed);
  earlier_ = {};
}

bool Ledger::free(std::uintptr_t address) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return false;

  retire(found->second);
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
  if (const ThreadId thread = thread_for(role, block.thread); thread != block.thread) {
    threads_.remove(std::exchange(block.thread, thread), block.bytes);
    threads_.add(thread, block.bytes);
  }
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

Ledger::Blocks Ledger::with_live(Blocks freed, std::uint64_t last_sequence) const {
  for (const auto& [address, block] : blocks_) {
    if (block.sequence <= last_sequence) freed.push_back(block);
  }
  return freed;
}

std::vector<Ledger::Group> Ledger::survivors() const {
  Blocks blocks = with_live({}, sequence_ - sequence_ / 10);
  std::erase_if(blocks, [&](const Block& block) { return block.sequence <= sequence_ / 4; });
  return groups_of(blocks);
}

std::vector<Ledger::Group> groups_of(const Ledger::Blocks& blocks) {
  std::map<std::pair<NameId, Role>, Ledger::Amount> amounts;
  for (const Ledger::Block& block : blocks) {
    Ledger::Amount& amount = amounts[{block.region, block.role}];
    amount.bytes += block.bytes;
    ++amount.blocks;
  }
  std::vector<Ledger::Group> groups;
  groups.reserve(amounts.size());
  for (const auto& [key, amount] : amounts) groups.push_back({key.first, key.second, amount});
  std::ranges::stable_sort(groups, std::greater{},
                           [](const Ledger::Group& group) { return group.amount.bytes; });
  return groups;
}

}  // namespace memprof
