// Samples a card's sensors on a thread of its own while a run is timed.
#pragma once

#include <chrono>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "hardware/nvml.hpp"
#include "memprof/run.hpp"

namespace memprof::nvml {

class SensorWatch {
 public:
  /// NVML averages over as much as a second, so a shorter watch would report earlier work.
  static constexpr std::chrono::seconds settling_time{1};

  explicit SensorWatch(const Card& card);

  /// Stops, and gives `run` its sensors, the reasons for those that are unset, and any warning.
  void finish(Run& run, std::int64_t new_tokens);

 private:
  void sample();

  Card card_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::optional<double> joules_at_start_;
  std::vector<double> gpu_utilization_;
  std::vector<double> memory_utilization_;
  std::vector<double> power_watts_;
  std::set<std::string> throttle_reasons_;
  std::size_t most_processes_ = 0;
  std::jthread sampler_;
};

}  // namespace memprof::nvml
