#include "hardware/sensor_watch.hpp"

#include <fmt/format.h>

#include <numeric>

#include "base/text.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"

namespace memprof::nvml {
namespace {

std::optional<double> mean(const std::vector<double>& samples) {
  if (samples.empty()) return std::nullopt;
  return std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size());
}

}  // namespace

SensorWatch::SensorWatch(const Card& card)
    : card_(card),
      joules_at_start_(card.energy_joules()),
      sampler_([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          sample();
          std::this_thread::sleep_for(std::chrono::milliseconds(50));
        }
      }) {}

void SensorWatch::sample() {
  for (const std::string& cause : card_.throttled_by().value_or(std::vector<std::string>())) {
    throttle_reasons_.insert(cause == "power"      ? "its power limit"
                             : cause == "hardware" ? "a hardware slowdown"
                                                   : cause);
  }
  most_processes_ = std::max(most_processes_, card_.process_count());
  if (std::chrono::steady_clock::now() - started_ < settling_time) return;
  if (const auto utilization = card_.utilization()) {
    gpu_utilization_.push_back(utilization->gpu / 100);
    memory_utilization_.push_back(utilization->memory / 100);
  }
  if (const auto watts = card_.power_watts()) power_watts_.push_back(*watts);
}

void SensorWatch::finish(Run& run, std::int64_t new_tokens) {
  const auto joules = card_.energy_joules();
  const bool settled = std::chrono::steady_clock::now() - started_ >= settling_time;
  sampler_ = {};
  sample();

  Sensors sensors{.process_bytes = card_.own_bytes()};
  if (settled) {
    sensors.gpu_utilization = mean(gpu_utilization_);
    sensors.memory_utilization = mean(memory_utilization_);
    sensors.power_watts = mean(power_watts_);
    if (joules && joules_at_start_ && *joules > *joules_at_start_) {
      sensors.joules_per_token = (*joules - *joules_at_start_) / static_cast<double>(new_tokens);
    }
  }
  const std::string reason =
      settled ? "NVML does not report it for this card"
              : "timing took under a second, too short for NVML; raise --repeats";
  explain(run, {"process_bytes"}, "NVML does not list this process");
  explain(run, {"gpu_utilization", "memory_utilization", "power_watts", "joules_per_token"},
          reason);
  run.sensors = sensors;

  if (!throttle_reasons_.empty()) {
    const std::vector<std::string> reasons(throttle_reasons_.begin(), throttle_reasons_.end());
    warn(run, "throttled",
         fmt::format("The card was throttled by {} during timing, so its times may be slow.",
                     joined(reasons, " and ")));
  }
  if (most_processes_ > 1) {
    warn(run, "shared_during_timing",
         "The card was shared with another process during timing, so its times, power and energy "
         "are not this run's alone.");
  }
}

}  // namespace memprof::nvml
