// Inspects processes on a thread of its own, so that a slow server never holds up the readings.
#pragma once

#include "cli/top/background.hpp"
#include "cli/top/host/procfs.hpp"

namespace memprof::top {

class Inspections {
 public:
  /// `wanted` is inspected whatever its kind, with `log_path` as its load log if that is given.
  Inspections(Count wanted, Text log_path, Procfs proc);

  /// Gives each process its latest inspection, waiting up to `patience` for those that have had
  /// none.
  void attach(std::vector<Process>& processes, std::chrono::milliseconds patience);

 private:
  struct State;
  static void work(State& state);

  std::shared_ptr<State> state_;
  Background thread_;
};

}  // namespace memprof::top
