#include "recording/ledger.hpp"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <map>

namespace memprof {
namespace {

/// The obvious ledger: it recounts everything after each event, and copies it all at each peak.
struct Rerun {
  struct Block {
    std::int64_t bytes;
    Origin origin;
  };

  static RoleSplit split_of(const std::map<int, Block>& blocks) {
    RoleSplit split;
    for (const auto& [serial, block] : blocks) split[block.origin.role] += block.bytes;
    return split;
  }

  void recount(NameId phase) {
    const Split now = split_of(live).by_category();
    for (const Category c : all_categories) high_water[c] = std::max(high_water[c], now[c]);
    for (auto& [watch, peak] : watches) peak = std::max(peak, now.total());
    if (now.total() > split_of(at_peak).total()) {
      at_peak = live;
      peak_phase = phase;
    }
  }

  void free(std::uintptr_t address) {
    if (const auto serial = serials.extract(address)) live.erase(serial.mapped());
  }

  void allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
    free(address);
    live[serials[address] = ++last_serial] = {bytes, origin};
    recount(origin.phase);
  }

  void tag(std::uintptr_t address, Role role) {
    if (!serials.contains(address)) return;
    for (auto* blocks : {&live, &at_peak}) {
      const auto found = blocks->find(serials[address]);
      if (found != blocks->end()) found->second.origin.role = role;
    }
    recount(0);
  }

  int last_serial = 0;
  std::map<std::uintptr_t, int> serials;
  std::map<int, Block> live;
  std::map<int, Block> at_peak;
  std::map<Ledger::Watch, std::int64_t> watches;
  Split high_water;
  NameId peak_phase = 0;
};

int draw(int count) { return *rc::gen::resize(100, rc::gen::inRange(0, count)); }

void apply_random_event(Ledger& ledger, Rerun& replay) {
  const std::uintptr_t address = draw(12);
  const Role role = static_cast<Role>(draw(role_count));
  const int kind = draw(10);
  if (kind < 4) {
    const std::int64_t bytes = 1 + draw(20);
    const Origin origin{role, static_cast<NameId>(draw(4)), static_cast<NameId>(draw(3))};
    ledger.allocate(address, bytes, origin);
    replay.allocate(address, bytes, origin);
  } else if (kind < 6) {
    RC_ASSERT(ledger.free(address) == replay.serials.contains(address));
    replay.free(address);
  } else if (kind < 8) {
    RC_ASSERT(ledger.tag(address, role) == replay.serials.contains(address));
    replay.tag(address, role);
  } else if (kind == 8) {
    replay.watches[ledger.begin_watch()] = Rerun::split_of(replay.live).total();
  } else if (!replay.watches.empty()) {
    const auto watch =
        std::next(replay.watches.begin(), draw(static_cast<int>(replay.watches.size())));
    ledger.end_watch(watch->first);
    replay.watches.erase(watch);
  }
}

void compare(const Ledger& ledger, const Rerun& replay) {
  RC_ASSERT(ledger.roles().bytes == Rerun::split_of(replay.live).bytes);
  RC_ASSERT(ledger.at_peak().bytes == Rerun::split_of(replay.at_peak).bytes);
  RC_ASSERT(ledger.at_peak().total() == ledger.peak_bytes());
  RC_ASSERT(ledger.high_water().bytes == replay.high_water.bytes);
  RC_ASSERT(ledger.peak_phase() == replay.peak_phase);
  for (const auto& [watch, peak] : replay.watches) RC_ASSERT(ledger.watched_peak(watch) == peak);

  std::map<std::pair<NameId, Role>, Ledger::Amount> expected;
  for (const auto& [serial, block] : replay.at_peak) {
    Ledger::Amount& amount = expected[{block.origin.region, block.origin.role}];
    amount.bytes += block.bytes;
    ++amount.blocks;
  }
  decltype(expected) actual;
  for (const auto& group : groups_of(ledger.blocks_at_peak()))
    actual[{group.region, group.role}] = group.amount;
  RC_ASSERT_FALSE(!(actual == expected));
}

TEST(Ledger, AgreesWithANaiveReplay) {
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  EXPECT_TRUE(rc::check([] {
    Ledger ledger;
    Rerun replay;
    for (int events = draw(120); events > 0; --events) {
      apply_random_event(ledger, replay);
      compare(ledger, replay);
    }
  }));
}

TEST(Ledger, ALateTagMovesOnlyWhatWasLiveAtThePeak) {
  Ledger ledger;
  ledger.allocate(1, 100, {});
  ledger.allocate(2, 900, {.role = Role::activations});
  ledger.free(2);
  ledger.allocate(2, 50, {});
  ledger.tag(1, Role::weights);
  ledger.tag(2, Role::kv_cache);
  EXPECT_EQ(ledger.at_peak().by_category(), (Split{{100, 0, 900, 0, 0}}));
  EXPECT_EQ(ledger.current(), (Split{{100, 50, 0, 0, 0}}));
  EXPECT_EQ(groups_of(ledger.blocks_at_peak()).front().amount.bytes, 900);
}

}  // namespace
}  // namespace memprof
