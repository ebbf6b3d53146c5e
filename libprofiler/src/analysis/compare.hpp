// What changed between two profiles, why, and whether that passes a gate.
#pragma once

#include "analysis/line_changes.hpp"
#include "analysis/pairing.hpp"
#include "analysis/rank_test.hpp"
#include "analysis/trend.hpp"

namespace memprof {

struct GrowthLimit {
  /// Of the baseline's figure, unless `bytes` is set.
  double share = 0.02;
  std::optional<std::int64_t> bytes;

  double allowed(std::int64_t base) const {
    return bytes ? static_cast<double>(*bytes) : share * static_cast<double>(base);
  }
};

struct Gate {
  /// Of the tensors at the peak; or, for an engine with a pool, by how much that may shrink.
  GrowthLimit max_growth;
  /// Reserved memory follows the timing of threads and the allocator's luck, so it is gated only on
  /// request.
  std::optional<GrowthLimit> max_reserved_growth;
  /// So is the host's peak, which is sampled.
  std::optional<GrowthLimit> max_host_growth;
  std::optional<std::int64_t> budget_bytes;
  /// Of the machine, which leaves some of it to the system.
  std::optional<std::int64_t> ram_bytes;
  std::optional<double> max_slowdown;
  bool across_devices = false;
  bool no_leaks = false;
};

struct ByteChange {
  /// A category, a module, or peak, allocated, reserved, footprint, pool, in_turns or host.
  std::string name;
  std::int64_t base = 0;
  std::int64_t next = 0;

  std::int64_t growth() const { return next - base; }
};

struct TimeChange {
  std::string phase;
  Timing base;
  Timing next;
  /// Unset where time is not gated.
  std::optional<TimeVerdict> verdict;
};

enum class Fault : std::uint8_t { missing, status, growth, budget, slowdown, leak, pool, ram };

struct Failure {
  Fault fault = Fault::missing;
  /// For growth, and for the budget or the RAM (which is then `base`), the figure; for a slowdown,
  /// the phase.
  ByteChange figure;
};

struct RunChange {
  RunPair runs;
  /// Only the figures that both runs have. Categories and modules are at the peak.
  std::vector<ByteChange> totals;
  std::vector<ByteChange> categories;
  /// The category and the modules that moved most, in the direction of the peak.
  std::optional<ByteChange> cause;
  std::vector<ByteChange> modules;
  std::vector<LineChange> lines;
  /// Those that an engine's pool holds. It counts users, and not bytes.
  std::optional<ByteChange> users;
  /// The gated figure, if it got so much better that the baseline would hide a regression.
  std::optional<ByteChange> improvement;
  std::vector<TimeChange> times;
  /// The new run's.
  std::optional<Growth> leak;
  std::vector<Failure> failures;
};

struct Comparison {
  Gate gate;
  std::vector<RunChange> runs;
  std::vector<std::string> notes;
  bool passed = true;
  /// It passed, with the same runs and no large improvement. Replacing such a baseline would let
  /// memory creep up by just under the limit each time.
  bool baseline_is_current = true;
};

/// The result points into the profiles. Throws InputError if it could compare nothing.
Comparison compare(const Profile& base, const Profile& next, const Gate& gate);

}  // namespace memprof
