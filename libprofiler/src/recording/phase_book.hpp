// The totals of each phase name, however often it repeats.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "memprof/run.hpp"
#include "recording/ledger.hpp"
#include "recording/sample_set.hpp"

namespace memprof {

/// The name that a source gave to each NameId.
using Names = std::function<std::string(NameId)>;

/// Times one repetition of a phase.
class PhaseTimer {
 public:
  PhaseTimer() = default;
  PhaseTimer(const PhaseTimer&) = delete;
  PhaseTimer& operator=(const PhaseTimer&) = delete;
  virtual ~PhaseTimer() = default;

  virtual void stop() noexcept = 0;
  /// Whether the device has done the phase's work.
  virtual bool done() const = 0;
  /// Once it has. Unset if the timing failed.
  virtual std::optional<double> elapsed_ms() const = 0;
};

class PhaseBook {
 public:
  Ledger::Watch begin(NameId phase, std::int64_t tokens, Ledger& ledger);
  /// `timer` has been stopped, and may be null.
  void end(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer, Ledger& ledger);
  void count_allocation(NameId phase) {
    if (phase < totals_.size()) ++totals_[phase].allocations;
  }
  /// Adds a block that was live all along.
  void raise(std::int64_t bytes);
  /// Takes a live block out of the peaks that were reached since its birth.
  void withdraw(const Ledger::Block& block);

  /// Those that are ready.
  void collect_times();
  std::vector<PhaseResult> results(const Ledger& ledger, const Names& names) const;

 private:
  /// A host that is further ahead of its GPU than this loses samples, and not memory.
  static constexpr std::size_t most_unfinished = 1024;

  struct Totals {
    std::int64_t tokens = 0;
    std::int64_t repetitions = 0;
    std::int64_t allocations = 0;
    std::int64_t peak_bytes = 0;
    /// The ledger's, when the repetition with that peak ended.
    std::uint64_t peak_sequence = 0;
    SampleSet times_ms;
  };

  /// By NameId.
  std::vector<Totals> totals_;
  std::vector<NameId> order_;
  std::map<Ledger::Watch, NameId> open_;
  std::deque<std::pair<NameId, std::unique_ptr<PhaseTimer>>> unfinished_;
};

}  // namespace memprof
