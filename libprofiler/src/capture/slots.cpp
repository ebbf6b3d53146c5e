#include "capture/slots.hpp"

#include <pthread.h>

#include "capture/thread_context.hpp"
#include "memprof/error.hpp"

namespace memprof::capture {
namespace {

/// A forked child has none of the threads that may hold these locks, and records nothing.
void prepare_for_forks() {
  const auto before = [] { names().mutex().lock(); };
  const auto in_parent = [] { names().mutex().unlock(); };
  const auto in_child = [] {
    names().mutex().unlock();
    active_slots() = 0;
    for (int index = 0; index <= cpu_slot; ++index) {
      const std::uint64_t generation = slot(index).generation;
      std::construct_at(&slot(index))->generation = generation;
    }
  };
  static std::once_flag once;
  std::call_once(once, pthread_atfork, +before, +in_parent, +in_child);
}

}  // namespace

Attachment::Attachment(int index, Recorder& recorder, NativeStacks* stacks) : index_(index) {
  Slot& place = slot(index);
  prepare_for_forks();
  const std::scoped_lock lock(place.mutex);
  if (place.recorder != nullptr) {
    throw InputError("another Profiler is watching this device; finish that one first");
  }
  place.recorder = &recorder;
  place.stacks = stacks;
  ++place.generation;
  active_slots() |= std::uint64_t{1} << index;
}

void Attachment::on_out_of_memory(std::function<void()> handler) const {
  const std::scoped_lock lock(slot(index_).handler_mutex);
  slot(index_).out_of_memory_handler = std::move(handler);
}

void announce_out_of_memory(int index) noexcept {
  try {
    const std::scoped_lock lock(slot(index).handler_mutex);
    if (slot(index).out_of_memory_handler) slot(index).out_of_memory_handler();
  } catch (...) {
    record(index, [](Recorder& recorder) { recorder.lose_event(); });
  }
}

Attachment::~Attachment() {
  on_out_of_memory(nullptr);
  const std::scoped_lock lock(slot(index_).mutex);
  slot(index_).recorder = nullptr;
  slot(index_).stacks = nullptr;
  active_slots() &= ~(std::uint64_t{1} << index_);
}

}  // namespace memprof::capture
