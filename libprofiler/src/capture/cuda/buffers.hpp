// A process's CUDA buffers and the blocks in them, which it enters in each card's recorder.
#pragma once

#include <map>
#include <mutex>

#include "recording/recorder.hpp"
#include "virtual_gpu/memory_event.hpp"

namespace memprof::capture {

/// A buffer is what CUDA gave out. It starts as one block, which a tag may cut in parts, and an
/// arena may replace with its own. Thread-safe.
class Buffers {
 public:
  struct Figures {
    /// Whether any call has concerned the card.
    bool is_used = false;
    std::int64_t reserved_bytes = 0;
    /// Reserved, less what pools would give back.
    std::int64_t peak_needed_bytes = 0;
    std::int64_t peak_managed_bytes = 0;
  };

  /// Never destroyed, since programs free memory from their static destructors.
  static Buffers& of_process();

  void take(const virtual_gpu::MemoryEvent& event);

  bool has(std::uintptr_t address);
  /// A buffer from before any event, which no event's figures include.
  void adopt(int device, std::uintptr_t address, std::int64_t bytes);
  void tag(int device, std::uintptr_t address, std::int64_t bytes, Role role);
  void allocate_block(std::uintptr_t address, std::int64_t bytes);
  /// From now on, arenas are pools, which free their empty buffers when the card runs short.
  void take_arenas_as_pools();
  void free_block(std::uintptr_t address);

  /// Resets the card's peaks.
  AllocatorState restart(int device);
  Figures figures(int device);

 private:
  enum class Source : std::uint8_t { card, managed, adopted, arena };
  struct Range {
    std::int64_t bytes = 0;
    int device = 0;
    Source source = Source::card;
    /// Of a buffer that its pool would free.
    bool is_idle = false;
  };
  /// By their addresses, which are distinct over all cards.
  using Ranges = std::map<std::uintptr_t, Range>;
  struct Card {
    Figures figures;
    std::int64_t adopted_bytes = 0;
    std::int64_t managed_bytes = 0;
    std::int64_t cached_bytes = 0;
    std::int64_t idle_bytes = 0;

    std::int64_t needed_bytes() const { return figures.reserved_bytes - cached_bytes - idle_bytes; }
  };

  /// The first that ends after `address`.
  static Ranges::iterator first_from(Ranges& ranges, std::uintptr_t address);
  static Ranges::iterator around(Ranges& ranges, std::uintptr_t address);
  void set_reserved(int device, std::int64_t bytes);
  void enter(std::uintptr_t address, const Range& block);
  void release(std::uintptr_t address);
  void set_idle(Range& buffer, bool is_idle);
  void cut_at(std::uintptr_t address);

  std::mutex mutex_;
  Ranges buffers_;
  Ranges blocks_;
  std::map<int, Card> cards_;
  bool has_pools_ = false;
};

}  // namespace memprof::capture
