// The part of a Profiler that differs between the CPU and a CUDA device.
#pragma once

#include <memory>
#include <vector>

#include "recording/recorder.hpp"

namespace c10 {
class DataPtr;
}

namespace memprof::capture {

/// Making one installs the device's allocator hooks, which feed whichever recorder is in its slot.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual int slot() const = 0;
  virtual const Device& device() const = 0;
  virtual WorkspaceProbe workspace_probe() const = 0;
  /// Resets the allocator's peaks, and lists what it holds. Unset if it keeps no such list.
  virtual std::optional<AllocatorState> restart() = 0;
  /// Takes on a block that the recorder has not seen, if it is one that the hooks could have
  /// missed.
  virtual bool adopt(c10::DataPtr& data) = 0;
  virtual std::vector<std::uintptr_t> workspaces() const = 0;
  /// Waits for the work that has been queued, so that every phase has its time.
  virtual void synchronize() const noexcept = 0;
  /// Adds the allocator's own figures to a run that has been summarised.
  /// Returns the allocator's own peak of requested bytes, if it keeps one.
  virtual std::optional<std::int64_t> describe(Run& run) const = 0;
};

std::unique_ptr<Backend> make_cpu_backend();

/// `index` is -1 for the current device. Throws InputError.
std::unique_ptr<Backend> make_cuda_backend(int index);

/// In a CUDA device's cache.
std::optional<std::int64_t> largest_free_block(int index) noexcept;

}  // namespace memprof::capture
