#include "recording/leaks.hpp"

#include <algorithm>
#include <map>

#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::size_t steps_remembered = 4096;
constexpr std::uint64_t most_temporaries = 4;
/// A sound loop holds its last result, the one that replaces it, and perhaps one that it
/// prefetched.
constexpr std::int64_t fewest_leaking_steps = 4;

/// The live blocks of one stack, oldest first.
struct Site {
  Ledger::Blocks blocks;
  /// For each, the round of its loop: a new one starts once something since the last is freed.
  std::vector<std::int64_t> rounds;
  /// How many older blocks had been freed, at its newest.
  std::int64_t freed_before = 0;
};

/// These are made once for each parameter or thread, and may be made late.
bool is_meant_to_stay(Role role) {
  return role == Role::workspace || role == Role::gradients || role == Role::optimizer_state ||
         role == Role::communication;
}

/// The program's last operator still had its temporaries, on the stack of its result.
void drop_last_temporaries(Ledger::Blocks& live, std::uint64_t last_sequence) {
  const Ledger::Blocks all = live;
  std::erase_if(live, [&](const Ledger::Block& block) {
    const auto is_like = [&](const Ledger::Block& other) {
      return other.stack == block.stack && other.bytes == block.bytes;
    };
    return block.sequence + most_temporaries > last_sequence &&
           std::ranges::count_if(all, is_like) < fewest_leaking_steps;
  });
}

std::map<StackId, Site> sites_of(Ledger::Blocks live, std::uint64_t last_sequence) {
  drop_last_temporaries(live, last_sequence);
  std::ranges::sort(live, {}, &Ledger::Block::sequence);
  std::erase_if(live, [](const Ledger::Block& block) { return block.sequence == 0; });
  std::map<StackId, Site> sites;
  for (std::size_t older = 0; older < live.size(); ++older) {
    const Ledger::Block& block = live[older];
    if (block.stack == 0 || is_meant_to_stay(block.role)) continue;
    Site& site = sites[block.stack];
    const auto freed = static_cast<std::int64_t>(block.sequence - older);
    site.rounds.push_back(
        site.rounds.empty() ? 0 : site.rounds.back() + (freed > site.freed_before ? 1 : 0));
    site.freed_before = freed;
    site.blocks.push_back(block);
  }
  return sites;
}

/// Whether births from `first` to `last`, `count` of them, still go on at `now`.
bool goes_on(std::int64_t first, std::int64_t last, std::int64_t count, std::int64_t now) {
  const std::int64_t span = last - first;
  return now - last <= std::max(2 * span / (count - 1), span / 4);
}

std::int64_t count_distinct(std::vector<std::int64_t> rising) {
  return std::ranges::unique(rising).begin() - rising.begin();
}

/// `steps` has that of each block. The first and the last step are not whole, and are left out of
/// the rate. The result's `bytes` is left 0.
Leak rate_of(const Site& site, const std::vector<std::int64_t>& steps) {
  const std::int64_t last_whole = *std::prev(std::ranges::lower_bound(steps, steps.back()));
  std::int64_t added = 0;
  for (std::size_t i = 0; i < steps.size(); ++i)
    added += steps[i] > steps.front() && steps[i] <= last_whole ? site.blocks[i].bytes : 0;
  return {.bytes_per_step = added / (last_whole - steps.front()), .steps = steps.back() + 1};
}

bool keeps_everything(const Site& site, const Ledger::StackCount& made) {
  return made.first == site.blocks.front().sequence && made.last == site.blocks.back().sequence;
}

std::optional<Leak> growth_by_steps(const Site& site, const Ledger& ledger, const StepEnds& ends) {
  std::vector<std::int64_t> steps;
  steps.reserve(site.blocks.size());
  for (const Ledger::Block& block : site.blocks) steps.push_back(ends.step_of(block.sequence));
  const std::int64_t count = count_distinct(steps);
  // Later steps count even if they allocated nothing.
  const std::int64_t now =
      std::max(ends.step_of(ledger.sequence()), ends.step_of(ledger.sequence() + 1) - 1);
  if (count < fewest_leaking_steps || !goes_on(steps.front(), steps.back(), count, now))
    return std::nullopt;
  const Ledger::StackCount& made = ledger.count_of(site.blocks[0].stack);
  const std::int64_t gap = (steps.back() - steps.front()) / (count - 1);
  // A full queue, or a list that each epoch empties, never has more blocks than it once had.
  if (!keeps_everything(site, made) &&
      ends.step_of(made.last) - ends.step_of(made.last_high) > 2 * (gap - 1))
    return std::nullopt;
  return rate_of(site, steps);
}

std::optional<Leak> growth_by_rounds(const Site& site, const Ledger& ledger, const Steps& steps) {
  const std::uint64_t oldest = site.blocks.front().sequence;
  const std::uint64_t newest = site.blocks.back().sequence;
  const std::int64_t count = site.rounds.back() + 1;
  // A loop in a phase is one over layers, and one around or before phases loads or generates.
  if (count < fewest_leaking_steps || site.blocks[0].role != Role::other ||
      (oldest <= steps.last_phase && !steps.has_ranges))
    return std::nullopt;
  const Ledger::StackCount& made = ledger.count_of(site.blocks[0].stack);
  if ((!keeps_everything(site, made) && made.last_high < made.last) ||
      !goes_on(0, static_cast<std::int64_t>(newest - oldest), count,
               static_cast<std::int64_t>(ledger.sequence() - oldest)))
    return std::nullopt;
  Leak leak = rate_of(site, site.rounds);
  leak.has_phases = false;
  return leak;
}

std::optional<LeakedBlocks> leak_among(const std::map<StackId, Site>& sites,
                                       const auto& growth_of) {
  LeakedBlocks found;
  for (const auto& [stack, site] : sites) {
    const std::optional<Leak> growth = growth_of(site);
    if (!growth) continue;
    found.leak.bytes_per_step += growth->bytes_per_step;
    found.leak.steps = std::max(found.leak.steps, growth->steps);
    found.leak.has_phases = growth->has_phases;
    for (const Ledger::Block& block : site.blocks) found.leak.bytes += block.bytes;
    found.blocks.insert(found.blocks.end(), site.blocks.begin(), site.blocks.end());
  }
  if (!growth_matters(found.leak.bytes, found.leak.bytes_per_step)) return std::nullopt;
  return found;
}

std::optional<LeakedBlocks> leak_in(const std::map<StackId, Site>& sites, const Ledger& ledger,
                                    const Steps& steps) {
  for (const StepEnds* ends : {&steps.updates, &steps.requests}) {
    if (auto found = leak_among(
            sites, [&](const Site& site) { return growth_by_steps(site, ledger, *ends); }))
      return found;
  }
  return leak_among(sites, [&](const Site& site) { return growth_by_rounds(site, ledger, steps); });
}

}  // namespace

void StepEnds::add(std::uint64_t sequence) {
  latest_.push_back(sequence);
  if (latest_.size() <= steps_remembered) return;
  latest_.pop_front();
  ++forgotten_;
}

std::int64_t StepEnds::step_of(std::uint64_t sequence) const {
  return forgotten_ + (std::ranges::lower_bound(latest_, sequence) - latest_.begin());
}

std::optional<LeakedBlocks> find_leak(const Ledger& ledger, const Steps& steps) {
  if (!ledger.has_stacks()) return std::nullopt;
  auto found =
      leak_in(sites_of(ledger.blocks_at_last_allocation(), ledger.sequence()), ledger, steps);
  return found ? found
               : leak_in(sites_of(ledger.blocks_at_peak(), ledger.peak_sequence()), ledger, steps);
}

}  // namespace memprof
