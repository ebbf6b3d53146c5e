#include "recording/stack_table.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>

#include "base/text.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// In each list. The rest are summed by role, which keeps a profile small enough to commit.
constexpr std::size_t stacks_listed = 200;
constexpr std::size_t sizes_described = 2;

struct Tally {
  StackId stack = 0;
  NameId region = 0;
  Role role = Role::other;
  Ledger::Amount amount;
  std::set<std::int64_t, std::greater<>> sizes;
};

std::vector<Tally> tallies_of(const Ledger::Blocks& blocks) {
  std::map<std::tuple<StackId, NameId, Role>, Tally> by_origin;
  for (const Ledger::Block& block : blocks) {
    const StackId stack = block.stack;
    Tally& tally =
        by_origin
            .try_emplace({stack, block.region, block.role}, Tally{stack, block.region, block.role})
            .first->second;
    tally.amount.bytes += block.bytes;
    ++tally.amount.blocks;
    tally.sizes.insert(block.bytes);
  }
  std::vector<Tally> tallies;
  tallies.reserve(by_origin.size());
  for (auto& [origin, tally] : by_origin) tallies.push_back(std::move(tally));
  std::ranges::stable_sort(tallies, std::greater{}, [](const Tally& t) { return t.amount.bytes; });
  return tallies;
}

class StackWriter {
 public:
  StackWriter(const StackSource& source, std::vector<Frame>& frames)
      : source_(source), frames_(frames) {}

  std::vector<CallStack> list(const Ledger::Blocks& blocks) {
    std::vector<CallStack> stacks;
    for (const Tally& tally : tallies_of(blocks)) {
      const CallStack next = stacks.size() < stacks_listed ? resolved(tally) : bare(tally);
      // Two calls on one line are two stacks until they are resolved.
      const auto same = std::ranges::find_if(stacks, [&](const CallStack& one) {
        return one.frames == next.frames && one.role == next.role && one.module == next.module;
      });
      if (same == stacks.end()) {
        stacks.push_back(next);
      } else {
        same->bytes += next.bytes;
        same->tensors += next.tensors;
      }
    }
    std::ranges::stable_sort(stacks, std::greater{}, &CallStack::bytes);
    return stacks;
  }

 private:
  CallStack bare(const Tally& tally) const {
    return {.role = source_.knows_roles ? name_of(tally.role) : "",
            .bytes = tally.amount.bytes,
            .tensors = tally.amount.blocks};
  }

  CallStack resolved(const Tally& tally) {
    CallStack stack = bare(tally);
    if (tally.stack == 0) return stack;
    for (const Frame& frame : source_.frames(tally.stack)) {
      const auto [place, is_new] =
          places_.try_emplace({frame.file, frame.line, frame.function}, frames_.size());
      if (is_new) frames_.push_back(frame);
      stack.frames.push_back(place->second);
      if (frame.file == module_file) stack.module = frame.function;
    }
    if (tally.region != 0 && source_.modules) stack.module = source_.modules(tally.region);
    for (const std::int64_t bytes : tally.sizes | std::views::take(sizes_described)) {
      const std::string shape =
          source_.shapes ? joined(source_.shapes(tally.stack, bytes), " or ") : "";
      if (!shape.empty()) stack.shapes.push_back(shape);
    }
    return stack;
  }

  const StackSource& source_;
  std::vector<Frame>& frames_;
  std::map<std::tuple<std::string, std::int64_t, std::string>, std::int64_t> places_;
};

}  // namespace

std::optional<Stacks> describe_stacks(const HeldBlocks& held, const StackSource& source) {
  Stacks stacks;
  StackWriter writer(source, stacks.frames);
  stacks.at_peak = writer.list(held.at_peak);
  stacks.at_failure = writer.list(held.at_failure);
  stacks.leaking = writer.list(held.leaking);
  return stacks.frames.empty() ? std::nullopt : std::optional(std::move(stacks));
}

}  // namespace memprof
