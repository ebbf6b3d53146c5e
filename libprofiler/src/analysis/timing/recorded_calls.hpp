// The calls that Python's hook saw launch kernels, priced by phase.
#pragma once

#include <memory>

#include "analysis/timing/gpu_clock.hpp"

namespace memprof {

class RecordedCalls {
 public:
  /// `calls` is a list, as operators.py words it. Nothing is kept for a card that has no curves.
  void add(const Json& calls, const Device& device);

  /// Gives each phase the operators that were added under its name.
  void describe(std::vector<PhaseResult>& phases) const;

 private:
  std::unique_ptr<CardCurves> curves_;
  std::map<std::string, GpuClock> by_phase_;
};

}  // namespace memprof
