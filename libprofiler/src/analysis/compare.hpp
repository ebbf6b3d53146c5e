// What changed between two profiles, why, and whether that passes a gate.
#pragma once

#include "analysis/pairing.hpp"
#include "analysis/rank_test.hpp"
#include "analysis/trend.hpp"

namespace memprof {

struct Gate {
  /// A share of the baseline's figure, unless `max_growth_bytes` is set.
  double max_growth = 0.02;
  std::optional<std::int64_t> max_growth_bytes;
  std::optional<std::int64_t> budget_bytes;
  std::optional<double> max_slowdown;
  bool across_devices = false;
  bool no_leaks = false;
};

struct ByteChange {
  /// A category, a module, or peak, allocated, reserved or footprint.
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

enum class Fault : std::uint8_t { missing, status, growth, budget, slowdown, leak };

struct Failure {
  Fault fault = Fault::missing;
  /// For growth and the budget (which is then `base`), the figure; for a slowdown, the phase.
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
};

/// The result points into the profiles. Throws InputError if it could compare nothing.
Comparison compare(const Profile& base, const Profile& next, const Gate& gate);

}  // namespace memprof
