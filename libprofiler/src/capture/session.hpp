// Everything that one Profiler records about one device. Not thread-safe: see slots.hpp.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "capture/phase_book.hpp"
#include "memprof/run.hpp"
#include "recording/ledger.hpp"
#include "recording/timeline.hpp"

namespace memprof::capture {

/// Recognises cuBLAS's workspaces. LibTorch lists one only after it has allocated it, so a block of
/// such a size is held back until the next event, and asked about then.
struct WorkspaceProbe {
  std::array<std::int64_t, 2> sizes{};
  bool (*is_workspace)(std::uintptr_t address) = nullptr;
};

struct LiveBlock {
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
};

/// What an allocator with a cache holds when a session starts.
struct AllocatorState {
  std::vector<LiveBlock> blocks;
  std::int64_t reserved_bytes = 0;
};

/// What is free when an allocation fails.
struct FreeMemory {
  std::int64_t cached_bytes = 0;
  std::int64_t largest_block_bytes = 0;
  std::int64_t device_bytes = 0;
};

class Session {
 public:
  explicit Session(WorkspaceProbe probe = {}) : probe_(probe) {}

  void allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin);
  void free(std::uintptr_t address);
  /// False for a block that it has not seen.
  bool tag(std::uintptr_t address, Category category);
  /// Counts a block from before the session as having been live all along.
  void adopt(const LiveBlock& block, Category category);
  /// An event could not be recorded.
  void lose_event() noexcept { ++lost_events_; }

  void out_of_memory(std::int64_t request_bytes, NameId phase);
  /// Completes the last of those.
  void explain_out_of_memory(const FreeMemory& free);

  /// Adds what existed before the session. Events may arrive between its start and this call; a
  /// block that one of them touched is left as the event left it.
  void seed(const std::optional<AllocatorState>& state);

  void add_segment(const LiveBlock& segment);
  void remove_segment(std::int64_t bytes) { reserved_bytes_ -= bytes; }
  /// From now on, remembers the segments, to tell them from other driver allocations.
  void keep_segments() { keep_segments_ = true; }
  const std::vector<LiveBlock>& segments() const { return segments_; }

  Ledger::Watch begin_phase(NameId phase, std::int64_t tokens);
  /// True when the timeline wants record_largest_free_block to be called.
  bool end_phase(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer, bool outermost);
  void record_largest_free_block(std::int64_t bytes) { timeline_.record_largest_free_block(bytes); }
  void collect_times() { phases_.collect_times(); }

  const Ledger& ledger() { return settled(); }
  std::optional<std::int64_t> reserved_bytes() const {
    return has_cache_ ? std::optional(reserved_bytes_) : std::nullopt;
  }

  /// Fills in what the events alone tell: tensors' bytes, phases, the timeline and the status.
  void describe(Run& run);

 private:
  struct Pending {
    LiveBlock block;
    Origin origin;
  };

  /// The ledger, with any held-back block entered.
  Ledger& settled();
  void enter(const LiveBlock& block, const Origin& origin);

  WorkspaceProbe probe_;
  Ledger ledger_;
  Timeline timeline_;
  PhaseBook phases_;
  std::optional<Pending> pending_;
  std::optional<std::unordered_set<std::uintptr_t>> touched_before_seed_{std::in_place};
  bool has_cache_ = false;
  std::int64_t reserved_bytes_ = 0;
  bool tagged_activations_ = false;
  bool keep_segments_ = false;
  std::vector<LiveBlock> segments_;
  std::vector<Ledger::Group> survivors_;
  std::optional<OutOfMemory> out_of_memory_;
  std::int64_t lost_events_ = 0;
};

}  // namespace memprof::capture
