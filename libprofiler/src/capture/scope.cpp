#include "memprof/scope.hpp"

#include <nvtx3/nvToolsExt.h>

#include <utility>

#include "capture/backend.hpp"
#include "capture/slots.hpp"
#include "capture/thread_context.hpp"

namespace memprof {

using capture::thread_context;

namespace {

/// A model enters the same few regions at every step, so each thread remembers its latest.
NameId region_id(NameId parent, std::string_view name) {
  struct Known {
    NameId parent = 0;
    NameId id = 0;
    std::string name;
  };
  thread_local std::array<Known, 64> recent;
  Known& known = recent[(std::hash<std::string_view>()(name) + parent) % recent.size()];
  if (known.id == 0 || known.parent != parent || known.name != name) {
    known = {
        .parent = parent, .id = capture::names().region(parent, name), .name = std::string(name)};
  }
  return known.id;
}

}  // namespace

Scope::Scope(Category category) : Scope(role_of(category)) {}

Scope::Scope(Role role) : outer_(std::exchange(thread_context().role, role)) {}

Scope::~Scope() { thread_context().role = outer_; }

Region::Region(std::string_view name) : outer_(thread_context().region) {
  thread_context().region = region_id(outer_, name);
  traced_ = capture::push_trace_marker(thread_context());
}

Region::~Region() {
  if (traced_) capture::pop_trace_marker();
  thread_context().region = outer_;
}

struct Phase::State {
  struct Entry {
    int slot;
    std::uint64_t generation;
    Ledger::Watch watch;
    std::unique_ptr<PhaseTimer> timer;
  };
  NameId outer = thread_context().phase;
  std::uint32_t outer_serial = thread_context().phase_serial;
  bool outer_has_only_ranges = std::exchange(thread_context().has_only_ranges, false);
  bool traced = false;
  std::vector<Entry> entries;
};

Phase::Phase(std::string_view name, std::int64_t tokens) : state_(std::make_unique<State>()) {
  static std::atomic<std::uint32_t> serial;
  const NameId id = capture::names().phase(name);
  for (std::uint64_t bits = capture::active_slots(); bits != 0; bits &= bits - 1) {
    const int index = std::countr_zero(bits);
    capture::record(index, [&](Recorder& recorder) {
      state_->entries.push_back({.slot = index,
                                 .generation = capture::slot(index).generation,
                                 .watch = recorder.begin_phase(id, tokens)});
    });
  }
  for (State::Entry& entry : state_->entries) entry.timer = capture::start_phase_timer(entry.slot);
  thread_context().is_marking = true;
  nvtxRangePushA(std::string(name).c_str());
  thread_context().is_marking = false;
  thread_context().phase = id;
  thread_context().phase_serial = ++serial;
  state_->traced = capture::push_trace_marker(thread_context());
}

Phase::~Phase() {
  if (state_->traced) capture::pop_trace_marker();
  thread_context().phase = state_->outer;
  thread_context().phase_serial = state_->outer_serial;
  thread_context().has_only_ranges = state_->outer_has_only_ranges;
  thread_context().is_marking = true;
  nvtxRangePop();
  thread_context().is_marking = false;
  for (State::Entry& entry : state_->entries) {
    bool wants_sample = false;
    const auto in_same_recorder = [&](auto action) {
      capture::record(entry.slot, [&](Recorder& recorder) {
        if (capture::slot(entry.slot).generation == entry.generation) action(recorder);
      });
    };
    if (entry.timer) entry.timer->stop();
    in_same_recorder([&](Recorder& recorder) {
      recorder.end_phase(entry.watch, std::move(entry.timer));
      wants_sample = state_->outer == 0 && !thread_context().is_loading && recorder.idle();
    });
    if (const auto bytes = wants_sample ? capture::largest_free_block(entry.slot) : std::nullopt) {
      in_same_recorder([&](Recorder& recorder) { recorder.record_largest_free_block(*bytes); });
    }
  }
}

}  // namespace memprof
