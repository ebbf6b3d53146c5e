// What differs between the sources of a Profiler's events: LibTorch's allocators for the CPU and
// for CUDA in torch/, and CUDA's own calls in cuda/. Each folder is a library.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "capture/thread_context.hpp"
#include "memprof/profile.hpp"
#include "recording/recorder.hpp"

namespace memprof::capture {

/// Making one installs the device's allocator hooks, which feed whichever recorder is in its slot.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual int slot() const = 0;
  virtual Device device() const = 0;
  virtual WorkspaceProbe workspace_probe() const { return {}; }
  /// Resets the allocator's peaks, and lists what it holds. Unset if it keeps no such list.
  virtual std::optional<AllocatorState> restart() = 0;
  virtual std::vector<std::uintptr_t> workspaces() const { return {}; }
  /// Waits for the work that has been queued, so that every phase has its time.
  virtual void synchronize() const noexcept {}
  /// Adds the allocator's own figures to a run that has been summarised.
  /// Returns the allocator's own peak of requested bytes, if it keeps one.
  virtual std::optional<std::int64_t> describe(Run& run) const = 0;
  /// Adds what can be had only at the end, once the recorder has left its slot.
  virtual void stop(Run& /*run*/, const Recorder& /*recorder*/) {}
  /// Of its own, after `stop`. Throws RunError.
  virtual bool has_files() const { return false; }
  virtual void write_files() const {}
};

/// Times a phase by the host's clock.
class ClockTimer final : public PhaseTimer {
 public:
  void stop() noexcept override { end_ = Clock::now(); }
  bool done() const override { return true; }
  std::optional<double> elapsed_ms() const override {
    return std::chrono::duration<double, std::milli>(end_ - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_;
};

// Each library defines the rest.

/// For `memprof exec`. Throws InputError.
std::unique_ptr<Backend> make_agent_backend(int device);

/// Adds the library's versions, and its notes on the one run.
void describe_library(Profile& profile);

/// It never makes the program wait. Null where nothing can be timed, as while a graph is captured.
std::unique_ptr<PhaseTimer> start_phase_timer(int slot) noexcept;

/// In the cache of a slot's allocator.
std::optional<std::int64_t> largest_free_block(int slot) noexcept;

/// Ties what this thread launches from now on to its phase and region. False, and not to be popped,
/// when no kernels are being traced.
bool push_trace_marker(const ThreadContext& context) noexcept;
void pop_trace_marker() noexcept;

}  // namespace memprof::capture
