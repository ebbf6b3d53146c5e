// Under WSL, NVML gives no process's memory, and Windows only that of the whole virtual machine.
// This shares the one out among the others.
#pragma once

#include "cli/top/formats/windows_counters.hpp"

namespace memprof::top {

class WslSizes {
 public:
  /// Sets the sizes that `snapshot` lacks, and warns where it cannot.
  void assign(const std::vector<WindowsAdapter>& adapters, Snapshot& snapshot);

 private:
  /// By pid.
  using Sizes = std::map<std::int64_t, MachineMemory>;

  struct Card {
    Sizes sizes;
    /// The pids at the last sample, oldest first.
    std::vector<std::int64_t> pids;
  };

  static void share_out(MachineMemory whole, const std::vector<std::int64_t>& pids, Card& card);

  std::map<std::int64_t, Card> cards_;
};

}  // namespace memprof::top
