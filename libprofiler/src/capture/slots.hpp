// Where hooks and markers find each device's running Recorder.
//
// LibTorch's hooks cannot be detached, so they stay for good and look here on every event.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

#include "capture/native_stacks.hpp"
#include "capture/thread_context.hpp"
#include "recording/recorder.hpp"

namespace memprof::capture {

/// A CUDA device's slot is its index.
inline constexpr int cpu_slot = 63;

/// One atomic operation where a mutex takes two and a call into the C library. The CUDA allocator's
/// own lock already lets only one event through at a time, so this is seldom contended.
class LightLock {
 public:
  void lock() noexcept {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

/// The allocator calls hooks with its own lock held, so never call LibTorch with `mutex` held.
struct Slot {
  LightLock mutex;
  Recorder* recorder = nullptr;
  /// Null where stacks are off.
  NativeStacks* stacks = nullptr;
  /// Counts recorders, so that a Phase does not end in a recorder in which it did not begin.
  std::uint64_t generation = 0;

  /// Held while the handler runs, which may call LibTorch and take `mutex`.
  std::mutex handler_mutex;
  std::function<void()> out_of_memory_handler;
};

inline Slot& slot(int index) {
  // Never destroyed: LibTorch frees tensors from its own static destructors.
  static auto* slots = new std::array<Slot, cpu_slot + 1>;
  return (*slots)[index];
}

/// One bit for each slot that has a recorder.
inline std::atomic<std::uint64_t>& active_slots() {
  static constinit std::atomic<std::uint64_t> bits;
  return bits;
}

/// Puts a recorder in a slot for its own lifetime. Throws InputError if the slot is taken.
class Attachment {
 public:
  Attachment(int index, Recorder& recorder, NativeStacks* stacks = nullptr);
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  void on_out_of_memory(std::function<void()> handler) const;

 private:
  int index_;
};

/// Of what the calling thread allocates now. The slot's lock must be held.
inline Origin origin_in(int index) {
  Origin origin = thread_context().origin();
  if (NativeStacks* stacks = slot(index).stacks) stacks->add_caller(origin);
  return origin;
}

/// Calls the slot's handler. The allocator's lock must not be held.
void announce_out_of_memory(int index) noexcept;

/// Calls `action(recorder)` under the slot's lock, if it has one. Nothing is thrown: a failure is
/// counted, and reported in the profile.
template <class Action>
void record(int index, Action action) noexcept {
  if ((active_slots().load(std::memory_order_acquire) >> index & 1) == 0) return;
  Slot& place = slot(index);
  const std::scoped_lock lock(place.mutex);
  if (place.recorder == nullptr) return;
  try {
    action(*place.recorder);
  } catch (...) {
    place.recorder->lose_event();
  }
}

}  // namespace memprof::capture
