// LibTorch's own record of allocations, which memory_viz reads.
#pragma once

#include <torch/csrc/cuda/memory_snapshot.h>

#include <string>

namespace memprof::capture {

/// Records, for every CUDA device, as long as it lives.
class TorchHistory {
 public:
  TorchHistory() {
    torch::cuda::_record_memory_history(Setting("all"), Setting("all"), "all", most_events);
  }
  TorchHistory(const TorchHistory&) = delete;
  TorchHistory& operator=(const TorchHistory&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): it throws only for an unknown setting
  ~TorchHistory() { torch::cuda::_record_memory_history(Setting(), Setting(), "all", most_events); }

  static std::string pickle() { return torch::cuda::_memory_snapshot_pickled(); }

 private:
  using Setting = std::optional<std::string>;
  /// The last ones are kept.
  static constexpr std::size_t most_events = 100'000;
};

}  // namespace memprof::capture
