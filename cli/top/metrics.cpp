#include "cli/top/metrics.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace memprof::top {
namespace {

using enum Metric;
using enum Unit;

constexpr std::array<MetricInfo, metric_count> table = {{
    {memory_used, "memory_used_bytes", "VRAM", bytes,
     "Memory that processes hold, their allocators' idle caches included."},
    {memory_total, "memory_total_bytes", "VRAM total", bytes},
    {memory_free, "memory_free_bytes", "VRAM free", bytes},
    {memory_reserved, "memory_reserved_bytes", "VRAM reserved", bytes},
    {gpu_util, "gpu_util_pct", "GPU util", percent,
     "Share of time with any kernel running. One tiny kernel can make it 100%."},
    {memory_activity, "memory_activity_pct", "Mem active", percent,
     "Share of time in which memory was read or written; not a share of bandwidth."},
    {graphics_active, "graphics_active_pct", "GR engine", percent,
     "Share of time in which the graphics and compute engine had work."},
    {sm_active, "sm_active_pct", "SM", percent,
     "Share of cycles in which a multiprocessor held a warp, even one waiting for memory."},
    {sm_occupancy, "sm_occupancy_pct", "Occupancy", percent,
     "Resident warps, as a share of the most that fit."},
    {tensor_active, "tensor_active_pct", "Tensor", percent,
     "Share of cycles in which the tensor cores worked."},
    {dram_active, "dram_active_pct", "DRAM", percent,
     "Share of the memory's peak bandwidth in use."},
    {fp64_active, "fp64_active_pct", "FP64", percent},
    {fp32_active, "fp32_active_pct", "FP32", percent},
    {fp16_active, "fp16_active_pct", "FP16", percent},
    {real_util, "real_util_pct", "Real util", percent,
     "0.35 SM + 0.35 Tensor + 0.2 DRAM + 0.1 GR engine, as KempnerPulse defines it."},
    {dram_rate, "estimated_dram_bytes_per_s", "DRAM rate (est.)", bytes_per_s,
     "DRAM times this card's rated bandwidth. Absent without that counter."},
    {tensor_rate, "estimated_tensor_fp16_flops_per_s", "FP16 rate (est.)", flops_per_s,
     "Tensor times this card's rated dense FP16 peak. Absent without that counter."},
    {pcie_tx, "pcie_tx_bytes_per_s", "PCIe out", bytes_per_s, "Traffic from the GPU."},
    {pcie_rx, "pcie_rx_bytes_per_s", "PCIe in", bytes_per_s, "Traffic to the GPU."},
    {nvlink_tx, "nvlink_tx_bytes_per_s", "NVLink out", bytes_per_s},
    {nvlink_rx, "nvlink_rx_bytes_per_s", "NVLink in", bytes_per_s},
    {power, "power_w", "Power", watts, "The whole board's draw."},
    {power_limit, "power_limit_w", "Power limit", watts},
    {energy, "energy_j", "Energy", joules},
    {temperature, "temperature_c", "Temp", celsius, "The chip's temperature."},
    {temperature_limit, "temperature_limit_c", "Temp limit", celsius},
    {temperature_margin, "temperature_margin_c", "Temp margin", celsius},
    {memory_temperature, "memory_temperature_c", "Mem temp", celsius},
    {memory_temperature_limit, "memory_temperature_limit_c", "Mem temp limit", celsius},
    {fan, "fan_pct", "Fan", percent},
    {sm_clock, "sm_clock_mhz", "SM clock", megahertz,
     "Falls when the card is idle, too hot or at its power limit."},
    {memory_clock, "memory_clock_mhz", "Mem clock", megahertz},
    {encoder, "encoder_pct", "Encoder", percent, "Use of the video encoder."},
    {decoder, "decoder_pct", "Decoder", percent, "Use of the video decoder."},
    {pcie_replays, "pcie_replays", "PCIe replays", count},
    {uncorrectable_rows, "uncorrectable_remapped_rows", "Bad rows", count},
    {remap_failures, "row_remap_failures", "Remap failures", count},
    {shared_used, "shared_memory_used_bytes", "Shared", bytes,
     "System memory that is mapped for the GPU (GTT). It is never added to VRAM."},
    {shared_total, "shared_memory_total_bytes", "Shared total", bytes},
}};
static_assert(std::ranges::all_of(table, [](const MetricInfo& row) {
  return &row == &table[static_cast<std::size_t>(row.metric)];
}));

bool is_possible(Metric metric, double value) {
  // Fans may be driven past their rated speed.
  if (metric == fan) return value >= 0 && value <= 200;
  switch (info_of(metric).unit) {
    case percent:
      return value >= 0 && value <= 100;
    case celsius:
      return value >= -100 && value <= 200;
    case watts:
    case megahertz:
      return value >= 0 && value <= 1e5;
    case flops_per_s:
      return value >= 0 && value <= 1e18;
    default:
      return value >= 0 && value <= 1e14;
  }
}

std::string format_rate(double value) {
  constexpr std::array names = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
  std::size_t step = 0;
  for (; value >= 999.5 && step + 1 < names.size(); ++step) value /= 1000;
  return fmt::format("{} {}", format_figure(value), names[step]);
}

}  // namespace

std::span<const MetricInfo> all_metrics() { return table; }

const MetricInfo& info_of(Metric metric) { return table[static_cast<std::size_t>(metric)]; }

bool Readings::set(Metric metric, std::optional<double> value) {
  std::optional<double>& slot = values_[static_cast<std::size_t>(metric)];
  slot.reset();
  if (!value) return true;
  if (!is_possible(metric, *value)) return false;
  // Cards without this sensor report 0.
  if (metric == memory_temperature && *value == 0) return true;
  // So that a ratio of 0.57 is 57, not 56.99999999999999.
  slot = *value < 1e9 ? std::round(*value * 1e4) / 1e4 : std::round(*value);
  return true;
}

bool Readings::empty() const { return *this == Readings(); }

std::string format_value(std::optional<double> value, Unit unit, Units units) {
  if (!value) return not_available;
  switch (unit) {
    case bytes:
      return format_size(std::llround(*value), units);
    case percent:
      return fmt::format("{:.0f}%", *value);
    case bytes_per_s:
      return format_rate(*value);
    case flops_per_s:
      return format_figure(*value / 1e12) + " TFLOP/s";
    case watts:
      return format_figure(*value) + " W";
    case joules:
      return format_figure(*value / 3.6e6) + " kWh";
    case celsius:
      return fmt::format("{:.0f} C", *value);
    case megahertz:
      return fmt::format("{:.0f} MHz", *value);
    default:
      return fmt::format("{:.0f}", *value);
  }
}

std::string format_reading(const Readings& readings, Metric metric, Units units) {
  return format_value(readings[metric], info_of(metric).unit, units);
}

std::string format_bytes(std::optional<std::int64_t> size, Units units) {
  return size ? format_size(*size, units) : not_available;
}

}  // namespace memprof::top
