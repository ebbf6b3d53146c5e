// Markers that tell every running Profiler what this thread is doing.
//
// Each applies to the thread that made it, from its construction to its destruction, and they nest.
// They must be destroyed on that thread, in reverse order, as local variables are. With no Profiler
// running they record nothing. This header does not include LibTorch.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "memprof/category.hpp"
#include "memprof/export.hpp"

namespace memprof {

/// Gives a category or a role to what this thread allocates. Without one, a tensor is an activation
/// inside a Phase and `other` outside.
class MEMPROF_API Scope {
 public:
  explicit Scope(Category category);
  explicit Scope(Role role);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  std::optional<Role> outer_;
};

/// Names the module that allocates. Nested names are joined by dots, and a part that is a number
/// becomes `*`: "mlp" inside "layers.7" is `layers.*.mlp`.
class MEMPROF_API Region {
 public:
  explicit Region(std::string_view name);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

 private:
  std::uint32_t outer_;
  bool traced_;
};

/// A stage of the work, such as "prefill". Phases of one name are added up into one result.
///
/// It is timed without making the program wait: on a GPU, by events on the stream that is current
/// when it begins, or without LibTorch by the host's clock. It is also an NVTX range.
///
/// A phase's peak is the highest total of the whole device while it was open, so where phases
/// overlap, each one's peak includes the other's tensors.
class MEMPROF_API Phase {
 public:
  /// `tokens` is how many this phase processes, over the whole batch.
  explicit Phase(std::string_view name, std::int64_t tokens = 0);
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace memprof
