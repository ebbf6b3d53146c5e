// Every reading that a GPU can have: its key in JSON and CSV, its unit and its meaning.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/units.hpp"

namespace memprof::top {

/// In the order of the CSV columns, so a new one goes last.
enum class Metric : std::uint8_t {
  memory_used,
  memory_total,
  memory_free,
  memory_reserved,
  gpu_util,
  memory_activity,
  graphics_active,
  sm_active,
  sm_occupancy,
  tensor_active,
  dram_active,
  fp64_active,
  fp32_active,
  fp16_active,
  real_util,
  dram_rate,
  tensor_rate,
  pcie_tx,
  pcie_rx,
  nvlink_tx,
  nvlink_rx,
  power,
  power_limit,
  energy,
  temperature,
  temperature_limit,
  temperature_margin,
  memory_temperature,
  memory_temperature_limit,
  fan,
  sm_clock,
  memory_clock,
  encoder,
  decoder,
  pcie_replays,
  uncorrectable_rows,
  remap_failures,
  shared_used,
  shared_total,
};
inline constexpr std::size_t metric_count = static_cast<std::size_t>(Metric::shared_total) + 1;

/// Whether each MIG instance has its own. The other readings are the whole card's.
inline bool is_of_instance(Metric metric) {
  return metric <= Metric::memory_reserved ||
         (metric >= Metric::graphics_active && metric <= Metric::fp16_active);
}

enum class Unit : std::uint8_t {
  bytes,
  percent,
  bytes_per_s,
  flops_per_s,
  watts,
  joules,
  celsius,
  megahertz,
  count,
};

struct MetricInfo {
  Metric metric;
  const char* key;
  const char* label;
  Unit unit;
  /// Null where the label says it all.
  const char* meaning = nullptr;
};

std::span<const MetricInfo> all_metrics();
const MetricInfo& info_of(Metric metric);

/// What a source does not give is unset.
class Readings {
 public:
  std::optional<double> operator[](Metric metric) const {
    return values_[static_cast<std::size_t>(metric)];
  }
  /// False, and the reading is unset, for a value that no GPU can have, such as 300%.
  bool set(Metric metric, std::optional<double> value);
  bool empty() const;
  bool operator==(const Readings&) const = default;

 private:
  std::array<std::optional<double>, metric_count> values_;
};

inline constexpr const char* not_available = "N/A";

/// "87%", "351 W", "N/A".
std::string format_value(std::optional<double> value, Unit unit, Units units);
std::string format_reading(const Readings& readings, Metric metric, Units units);
std::string format_bytes(std::optional<std::int64_t> size, Units units);

}  // namespace memprof::top
