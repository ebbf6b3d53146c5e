// For memprof's own engine, and no part of the API: it can change in any release.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "memprof/category.hpp"
#include "memprof/export.hpp"

namespace memprof::internal {

/// What the markers said of a block.
struct Label {
  Role role = Role::other;
  std::uint32_t region = 0;
};

/// Lists the CUDA allocator's events while it lives and a Profiler runs. For a process in which one
/// thread allocates.
class MEMPROF_API Tape {
 public:
  struct Event {
    std::uintptr_t address = 0;
    /// 0 for a release.
    std::int64_t bytes = 0;
    Label label;
  };

  explicit Tape(std::vector<Event>& events);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();
};

/// Bytes in use: as they were asked for, and as the allocator rounds them.
struct Held {
  std::int64_t requested_bytes = 0;
  std::int64_t allocated_bytes = 0;
};

/// Tells a CUDA device's Profiler of requests that were kept from the allocator.
MEMPROF_API void record_withheld(int device, std::span<const Tape::Event> events);

/// Has that Profiler count a moment at which the allocator would have held `more` than it does.
MEMPROF_API void raise_peaks(int device, const Held& more);

/// Stands in for the Scopes and Regions that gave a label, until it ends.
class MEMPROF_API Labeller {
 public:
  Labeller();
  Labeller(const Labeller&) = delete;
  Labeller& operator=(const Labeller&) = delete;
  ~Labeller();

  void set(const Label& label) {
    role_ = label.role;
    region_ = label.region;
  }

 private:
  std::optional<Role>& role_;
  std::uint32_t& region_;
  std::optional<Role> outer_role_;
  std::uint32_t outer_region_;
};

}  // namespace memprof::internal
