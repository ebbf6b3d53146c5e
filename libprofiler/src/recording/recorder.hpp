// Takes one device's events, from whichever source, and adds them up as they come. Its methods are
// the vocabulary of events. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "memprof/run.hpp"
#include "recording/leaks.hpp"
#include "recording/ledger.hpp"
#include "recording/phase_book.hpp"
#include "recording/stack_table.hpp"
#include "recording/timeline.hpp"

namespace memprof {

/// Recognises cuBLAS's workspaces. LibTorch lists one only after it has allocated it, so a block of
/// such a size is held back until the next event, and asked about then.
struct WorkspaceProbe {
  std::array<std::int64_t, 2> sizes{};
  bool (*is_workspace)(std::uintptr_t address) = nullptr;
};

struct LiveBlock {
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
  NameId region = 0;
  StackId stack = 0;
};

/// What an allocator with a cache holds when a recorder starts.
struct AllocatorState {
  std::vector<LiveBlock> blocks;
  std::int64_t reserved_bytes = 0;
};

/// What is free when an allocation fails.
struct FreeMemory {
  /// Unset means all that is reserved and was not requested.
  std::optional<std::int64_t> cached_bytes;
  std::optional<std::int64_t> largest_block_bytes;
  std::int64_t device_bytes = 0;
  /// The most that the allocator may reserve: less than the card under a memory fraction.
  std::optional<std::int64_t> limit_bytes;
};

/// When a source knows what a block is for.
enum class Labels : std::uint8_t {
  /// A later tag corrects only the split at the peak, in constant time.
  at_birth,
  /// A tag corrects every figure since the block's birth.
  afterwards,
  never,
};

class Recorder {
 public:
  struct Failure {
    std::int64_t request_bytes = 0;
    NameId phase = 0;
    Instant live;
    /// Oldest first.
    Ledger::Blocks blocks;
    std::optional<FreeMemory> free;
    /// Whether the allocator's limit, and not the card, bounded what was free.
    bool limited = false;
  };

  explicit Recorder(Labels labels = Labels::at_birth, WorkspaceProbe probe = {})
      : labels_(labels), probe_(probe) {}

  void allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
    if (queued_ < may_queue_ && bytes >= 0 && !may_be_workspace(bytes)) {
      queue_[queued_++] = {address, bytes, origin};
    } else {
      allocate_now(address, bytes, origin);
    }
  }
  void free(std::uintptr_t address) {
    if (queued_ < may_queue_) {
      queue_[queued_++] = {.address = address, .bytes = -1};
    } else {
      free_now(address);
    }
  }
  /// False for a block that it has not seen.
  bool tag(std::uintptr_t address, Role role, NameId region = 0);
  /// Says that a block holds floats of so many bits, or with 0, integers.
  void describe_elements(std::uintptr_t address, std::int64_t bits);
  /// Counts a block from before the recorder as having been live all along.
  void adopt(const LiveBlock& block, Role role);
  /// As the Ledger's.
  void split(std::uintptr_t address, std::uintptr_t rest) { settled().split(address, rest); }
  /// For a block that turns out to be an arena, whose own blocks will count in its place.
  void withdraw(std::uintptr_t address);
  /// An event could not be recorded.
  void lose_event() noexcept { ++lost_events_; }

  void out_of_memory(std::int64_t request_bytes, NameId phase);
  /// Completes the last of those.
  void explain_out_of_memory(FreeMemory free);

  /// Adds what existed before the recorder. Events may arrive between its start and this call; a
  /// block that one of them touched is left as the event left it.
  void seed(const std::optional<AllocatorState>& state);

  /// Goes on from `state` where the events that led to it are lost. A block keeps its labels if it
  /// is still there.
  void resume(const AllocatorState& state);
  void add_segment(const LiveBlock& segment);
  void remove_segment(std::int64_t bytes);
  /// From now on, remembers the segments, to tell them from other driver allocations.
  void keep_segments() { keep_segments_ = true; }
  const std::vector<LiveBlock>& segments() const { return segments_; }

  Ledger::Watch begin_phase(NameId phase, std::int64_t tokens);
  void end_phase(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer);
  /// Between two requests, where a leak shows. True when record_largest_free_block is due.
  bool idle();
  /// Some phases are a program's NVTX ranges, which need not follow its steps.
  void note_range() { steps_.has_ranges = true; }
  /// After an optimiser's step.
  void end_update() { steps_.updates.add(settled().sequence()); }
  void set_time(double ms) { timeline_.set_time(ms); }
  void record_largest_free_block(std::int64_t bytes) { timeline_.record_largest_free_block(bytes); }
  void collect_times() { phases_.collect_times(); }

  const Ledger& ledger() { return settled(); }
  std::optional<std::int64_t> reserved_bytes() const {
    return has_cache_ ? std::optional(reserved_bytes_) : std::nullopt;
  }

  friend HeldBlocks summarise(Recorder& recorder, const Names& names, Run& run);

 private:
  struct Pending {
    LiveBlock block;
    Origin origin;
  };

  struct Queued {
    std::uintptr_t address = 0;
    /// -1 for a release.
    std::int64_t bytes = 0;
    Origin origin;
  };

  bool may_be_workspace(std::int64_t bytes) const {
    return probe_.is_workspace != nullptr && (bytes == probe_.sizes[0] || bytes == probe_.sizes[1]);
  }
  [[gnu::noinline]] void allocate_now(std::uintptr_t address, std::int64_t bytes,
                                      const Origin& origin);
  [[gnu::noinline]] void free_now(std::uintptr_t address);
  void allow_queueing();
  [[gnu::flatten]] void enter_queued();
  /// The ledger, with all that was queued or held back entered.
  Ledger& settled();
  void enter(const LiveBlock& block, const Origin& origin);
  void leave(std::uintptr_t address);
  void revise_past(const Ledger::Block& block, Role role, NameId region);

  Labels labels_;
  WorkspaceProbe probe_;
  /// Between two events LibTorch evicts the ledger from the cache, so events are entered in runs.
  std::size_t queued_ = 0;
  std::size_t may_queue_ = 0;
  std::array<Queued, 128> queue_;
  Ledger ledger_;
  Timeline timeline_;
  PhaseBook phases_;
  std::optional<Pending> pending_;
  std::optional<std::unordered_set<std::uintptr_t>> touched_before_seed_{std::in_place};
  bool has_cache_ = false;
  std::int64_t reserved_bytes_ = 0;
  std::int64_t peak_reserved_bytes_ = 0;
  /// Only for Labels::afterwards.
  RevisablePeak activations_;
  HighPoints high_points_;
  /// The most of each category, and of each role, when a phase ended.
  Split held_;
  RoleSplit held_roles_;
  /// The bytes that were described, by their elements' bits.
  std::map<Category, std::map<std::int64_t, double>> elements_;
  bool tagged_activations_ = false;
  bool keep_segments_ = false;
  std::vector<LiveBlock> segments_;
  std::vector<Ledger::Group> survivors_;
  Steps steps_;

  std::optional<Failure> failure_;
  std::int64_t lost_events_ = 0;
};

}  // namespace memprof
