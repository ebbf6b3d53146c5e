// The calls that Python's hook saw launch kernels, priced by phase.
#pragma once

#include <memory>

#include "analysis/timing/gpu_clock.hpp"

namespace memprof {

class RecordedCalls {
 public:
  /// `news` is as timing/recorder.py words it. Nothing is kept where there is no card.
  void add(const Json& news, const Gpu* gpu);

  /// Gives a run that trains its step, and any other its phases' operators.
  void describe(Run& run) const;

 private:
  struct Phase {
    GpuClock clock;
    std::int64_t calls = 0;
  };

  GpuClock price(const Json& work);

  std::unique_ptr<CardCurves> curves_;
  std::map<std::string, Phase> phases_;
  std::optional<TrainingStep> step_;
  bool has_received_ = false;
};

}  // namespace memprof
