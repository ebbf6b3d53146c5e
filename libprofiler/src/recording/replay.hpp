// Events as plain records, for a source that reads them after they happened.
#pragma once

#include "recording/recorder.hpp"

namespace memprof {

/// The Python hook fills these too, so every field is 8 bytes and the enumerators' values are
/// fixed.
struct Event {
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Kind : std::int64_t {
    allocate,
    free,
    reserve,
    release,
    out_of_memory,
    /// `bytes` is the bits of its floats, 0 for integers, or negative to say nothing of them.
    tag,
    /// `bytes` is its tokens. These do not nest.
    begin_phase,
    end_phase,
    idle,
    /// A block that is live, although its allocation was not seen.
    found,
    /// The blocks just found are all that are live, and `bytes` is reserved.
    resume,
    /// An optimiser has taken a step.
    update,
  };
  Kind kind = Kind::allocate;
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
  /// 0 if it is not known.
  std::int64_t time_us = 0;
  /// A Role.
  std::int64_t role = static_cast<std::int64_t>(Role::other);
  /// The NameId of a block's region, or of a phase.
  std::int64_t name = 0;
  /// A block's StackId, and its ThreadId.
  std::int64_t stack = 0;
  std::int64_t thread = 0;
  /// For out_of_memory, as in FreeMemory. A limit of 0 is not known.
  std::int64_t device_free_bytes = 0;
  std::int64_t limit_bytes = 0;
};

class Replay {
 public:
  explicit Replay(Labels labels);

  void play(const Event& event);
  Recorder& recorder() { return recorder_; }

 private:
  Recorder recorder_;
  AllocatorState found_;
  NameId phase_ = 0;
  Ledger::Watch watch_ = 0;
  std::int64_t first_us_ = 0;
  std::int64_t last_us_ = 0;
};

}  // namespace memprof
