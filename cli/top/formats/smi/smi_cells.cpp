#include "cli/top/formats/smi/smi_cells.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

using enum Metric;

constexpr auto metric_names = std::to_array<std::pair<std::string_view, Metric>>({
    {"memory.used", memory_used},
    {"memory.total", memory_total},
    {"memory.free", memory_free},
    {"memory.reserved", memory_reserved},
    {"utilization.gpu", gpu_util},
    {"utilization.memory", memory_activity},
    {"utilization.encoder", encoder},
    {"utilization.decoder", decoder},
    {"temperature.gpu", temperature},
    {"temperature.gpu.tlimit", temperature_margin},
    {"temperature.memory", memory_temperature},
    {"power.draw", power},
    {"power.draw.average", power},
    {"power.draw.instant", power},
    {"power.limit", power_limit},
    {"enforced.power.limit", power_limit},
    {"fan.speed", fan},
    {"clocks.current.sm", sm_clock},
    {"clocks.sm", sm_clock},
    {"clocks.current.memory", memory_clock},
    {"clocks.mem", memory_clock},
    {"remapped_rows.uncorrectable", uncorrectable_rows},
    {"remapped_rows.failure", remap_failures},
    // Of --query-compute-apps.
    {"used_gpu_memory", memory_used},
    {"used_memory", memory_used},
});

/// Only names that say their unit: "mem_used" could be in anything.
constexpr auto home_made_names = std::to_array<std::pair<std::string_view, Metric>>({
    {"mem_used_mib memory_used_mib", memory_used},
    {"mem_total_mib memory_total_mib", memory_total},
    {"mem_free_mib memory_free_mib", memory_free},
    {"util_pct gpu_util_pct", gpu_util},
    {"mem_util_pct", memory_activity},
    {"sm_active_pct", sm_active},
    {"tensor_active_pct", tensor_active},
    {"dram_active_pct", dram_active},
    {"temp_c temperature_c", temperature},
    {"fan_pct", fan},
    {"power_w power_draw_w", power},
    {"power_limit_w", power_limit},
    {"sm_clock_mhz", sm_clock},
    {"mem_clock_mhz memory_clock_mhz", memory_clock},
});

std::string_view unit_name(Unit unit) {
  switch (unit) {
    case Unit::bytes:
      return "mib";
    case Unit::percent:
      return "%";
    case Unit::watts:
      return "w";
    case Unit::megahertz:
      return "mhz";
    case Unit::celsius:
      return "c";
    default:
      return "";
  }
}

}  // namespace

std::optional<SmiColumn> read_column(std::string_view cell) {
  SmiColumn column{.name = lower_case(trimmed(before(cell, "["))),
                   .unit = lower_case(before(after(cell, "["), "]"))};
  const bool starts_well = !column.name.empty() && column.name[0] >= 'a' && column.name[0] <= 'z';
  if (!starts_well || contains(column.name, " ")) return {};
  for (const auto& [name, metric] : metric_names) {
    if (name == column.name) column.metric = metric;
  }
  for (const auto& [names, metric] : home_made_names) {
    if (!contains(names, column.name) || std::ranges::count(words_of(names), column.name) == 0)
      continue;
    column.metric = metric;
    column.home_made = true;
  }
  return column;
}

bool is_blank_cell(std::string_view cell) {
  return cell.empty() || cell == "N/A" || (cell.starts_with('[') && cell.ends_with(']'));
}

std::optional<double> read_cell(std::string_view cell, const SmiColumn& column) {
  if (!column.metric) return {};
  if (column.metric == remap_failures && (cell == "Yes" || cell == "No")) {
    return cell == "Yes" ? 1 : 0;
  }
  const Unit unit = info_of(*column.metric).unit;
  std::string digits(cell.substr(0, cell.find_first_not_of("0123456789.,-")));
  const std::string cell_unit = lower_case(trimmed(cell.substr(digits.size())));
  for (const std::string& given : {cell_unit, column.unit}) {
    if (!given.empty() && given != unit_name(unit)) return {};
  }
  // nvidia-smi gives two decimals at most. Three are a spreadsheet's thousands, or may be.
  const std::size_t mark = digits.find_first_of(".,");
  if (mark != std::string::npos && digits.size() - mark == 4) return {};
  std::ranges::replace(digits, ',', '.');
  const std::optional<double> value = number(digits);
  const bool may_have_decimals = unit == Unit::watts || (column.home_made && unit != Unit::bytes);
  if (!value || (!may_have_decimals && *value != std::floor(*value))) return {};
  return *value * (unit == Unit::bytes ? static_cast<double>(mib) : 1);
}

std::optional<double> read_timestamp(const std::string& cell) {
  if (const std::optional<double> unix_s = number(cell); unix_s >= 1e9 && unix_s < 1e10)
    return unix_s;
  for (const char* pattern : {"%Y/%m/%d %T", "%Y-%m-%d %T", "%Y-%m-%dT%T"}) {
    std::tm parts{.tm_isdst = -1};
    const char* rest = strptime(cell.c_str(), pattern, &parts);
    if (rest == nullptr || parts.tm_year < 70 || (*rest != 0 && *rest != '.')) continue;
    const std::optional<double> fraction = number(std::string("0") + rest);
    if (fraction && *fraction < 1) return static_cast<double>(std::mktime(&parts)) + *fraction;
  }
  return {};
}

}  // namespace memprof::top
