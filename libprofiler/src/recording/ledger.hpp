// Turns allocation events into totals by role, and remembers the blocks of the peak.
#pragma once

#include <tsl/robin_map.h>

#include <cstdint>

#include <vector>

#include "profile/roles.hpp"
#include "recording/thread_book.hpp"

namespace memprof {

/// A region's or a phase's name. 0 is none.
using NameId = std::uint32_t;

/// A chain of calls, as its source numbers them. 0 is none.
using StackId = std::uint16_t;
inline constexpr std::size_t most_stacks = 1 << 16;

/// Where a block was allocated.
struct Origin {
  Role role = Role::other;
  NameId region = 0;
  NameId phase = 0;
  StackId stack = 0;
  ThreadId thread = 0;
};

/// Each event takes constant time, and memory follows the number of live blocks. Not thread-safe.
class Ledger {
 public:
  struct Amount {
    std::int64_t bytes = 0;
    std::int64_t blocks = 0;
    bool operator==(const Amount&) const = default;
  };
  struct Group {
    NameId region = 0;
    Role role = Role::other;
    Amount amount;
    bool operator==(const Group&) const = default;
  };
  struct Block {
    std::int64_t bytes;
    /// Its place among all allocations, from 1. An adopted block has 0.
    std::uint64_t sequence;
    NameId region;
    Role role;
    ThreadId thread;
    StackId stack;
  };
  /// In no order.
  using Blocks = std::vector<Block>;
  struct StackCount {
    /// The sequence numbers of a stack's first block and its last, and of the last with which it
    /// had more live than ever.
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::uint64_t last_high = 0;
    std::int64_t live = 0;
    std::int64_t most = 0;
  };
  using Watch = std::uint64_t;

  /// A block that is still live at `address` is freed first.
  void allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin);
  /// False for an address that it has not seen.
  bool free(std::uintptr_t address);
  /// Moves a live block to `role`, also in the split at the peak if it was live then.
  /// High-water marks change only from now on. False for an address that it has not seen.
  /// With a `region`, it moves there too.
  bool tag(std::uintptr_t address, Role role, NameId region = 0);

  /// Adds a block that is taken to have been live from the start, in every past total too.
  void adopt(std::uintptr_t address, std::int64_t bytes, Role role);

  /// Makes a block of its own of what lies from `rest` on in a live one.
  void split(std::uintptr_t address, std::uintptr_t rest);
  /// Takes a live block out of the totals since its birth too. The peak keeps its instant,
  /// unless the one before it is now higher.
  void withdraw(std::uintptr_t address);

  /// Watches the total, as for a phase. Watches may overlap.
  Watch begin_watch();
  /// The highest total since begin_watch.
  std::int64_t watched_peak(Watch watch) const;
  void end_watch(Watch watch);

  /// Null unless it is live. The next event may move it.
  const Block* find(std::uintptr_t address) const;
  std::vector<std::uintptr_t> addresses() const;

  /// That of the latest block.
  std::uint64_t sequence() const { return sequence_; }
  const Split& current() const { return current_; }
  const RoleSplit& roles() const { return roles_; }
  const Split& high_water() const { return high_water_; }
  /// The peak is the first instant at which the total was highest.
  const RoleSplit& at_peak() const { return at_peak_; }
  std::int64_t total_bytes() const { return total_bytes_; }
  std::int64_t peak_bytes() const { return peak_bytes_; }
  std::uint64_t peak_sequence() const { return peak_sequence_; }
  NameId peak_phase() const { return peak_phase_; }
  const ThreadBook& threads() const { return threads_; }
  Blocks live_blocks() const { return with_live({}, sequence_); }
  Blocks blocks_at_peak() const { return with_live(freed_since_peak_, peak_sequence_); }
  /// Of those that were freed since, only the ones with a stack.
  Blocks blocks_at_last_allocation() const { return with_live(freed_since_allocation_, sequence_); }
  bool has_stacks() const { return !stacks_.empty(); }
  const StackCount& count_of(StackId stack) const { return stacks_[stack]; }
  /// Live blocks from after the first quarter of all allocations and before the last tenth.
  std::vector<Group> survivors() const;

 private:
  /// The table looks at a hash's low bits, and an aligned address has none.
  struct AddressHash {
    std::size_t operator()(std::uintptr_t address) const {
      return address * 0x9E3779B97F4A7C15U >> 32;
    }
  };

  struct OpenWatch {
    Watch id;
    std::int64_t peak_bytes;
  };

  /// The last peak after which anything was freed.
  struct EarlierPeak {
    std::int64_t bytes = 0;
    std::uint64_t sequence = 0;
    NameId phase = 0;
    /// Up to the next peak.
    Blocks freed;
  };

  void prefer_earlier_peak();
  Blocks with_live(Blocks freed, std::uint64_t last_sequence) const;
  void retire(const Block& block);
  /// For a block with a stack.
  [[gnu::noinline]] void add_caller(const Block& block);
  [[gnu::noinline]] void remove_caller(const Block& block);
  void count(const Block& block, int sign);
  void count_at_peak(const Block& block, int sign);

  tsl::robin_map<std::uintptr_t, Block, AddressHash> blocks_;
  /// Of the blocks that were live then.
  Blocks freed_since_peak_;
  Blocks freed_since_allocation_;
  EarlierPeak earlier_;
  /// By StackId.
  std::vector<StackCount> stacks_;
  std::vector<OpenWatch> watches_;
  Split current_;
  Split high_water_;
  RoleSplit roles_;
  RoleSplit at_peak_;
  std::int64_t total_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
  NameId peak_phase_ = 0;
  std::uint64_t sequence_ = 0;
  /// The sequence number of the block that made the peak.
  std::uint64_t peak_sequence_ = 0;
  Watch last_watch_ = 0;
  ThreadBook threads_;
};

/// By region and role, largest first.
std::vector<Ledger::Group> groups_of(const Ledger::Blocks& blocks);

}  // namespace memprof
