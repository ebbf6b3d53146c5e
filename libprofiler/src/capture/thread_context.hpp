// What the Scopes, Regions and Phases of the calling thread say about its next allocation.
#pragma once

#include <optional>

#include "memprof/tape.hpp"
#include "recording/ledger.hpp"
#include "recording/name_table.hpp"

namespace memprof::capture {

struct ThreadContext {
  std::optional<Role> role;
  NameId region = 0;
  NameId phase = 0;
  /// Tells one Phase object from the next of the same name.
  std::uint32_t phase_serial = 0;
  /// Set while a Phase tells NVTX of itself, which must not come back as another phase.
  bool is_marking = false;
  /// Whether the phases that are open are all NVTX ranges, which say nothing of roles.
  bool has_only_ranges = false;
  /// Set while a range that loads the model ends, which is no end of a request.
  bool is_loading = false;

  Origin origin() const {
    return {.role = role.value_or(phase != 0 && !has_only_ranges ? Role::activations : Role::other),
            .region = region,
            .phase = phase};
  }
};

inline ThreadContext& thread_context() {
  thread_local ThreadContext context;
  return context;
}

/// Where a Tape wants the events, or null.
inline constinit std::vector<internal::Tape::Event>* taped_events = nullptr;

inline NameTable& names() {
  // Never destroyed: LibTorch frees tensors from its own static destructors.
  static auto* table = new NameTable;
  return *table;
}

}  // namespace memprof::capture
