#include "base/units.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

constexpr double largest_value = 1e15;
/// As a profile's capacity_bytes. No card has so many MiB, so it can only be bytes.
constexpr double least_bare_bytes = 64.0 * mib;
constexpr std::array binary_units = {"B", "KiB", "MiB", "GiB", "TiB"};
constexpr std::array si_units = {"B", "kB", "MB", "GB", "TB"};

struct Quantity {
  /// NaN when the text does not start with a number.
  double value = NAN;
  std::string unit;
};

Quantity read_quantity(std::string_view text) {
  text = trimmed(text);
  Quantity result;
  const char* const first = text.data();
  const auto parsed =
      std::from_chars(first, first + text.size(), result.value, std::chars_format::fixed);
  result.unit = lower_case(trimmed(text.substr(parsed.ptr - first)));
  return result;
}

[[noreturn]] void refuse(std::string_view what, std::string_view text, std::string_view problem) {
  throw InputError(fmt::format("{} {} {}", what, in_quotes(text), problem));
}

}  // namespace

std::int64_t parse_count(std::string_view text, std::string_view what) {
  const auto [value, unit] = read_quantity(text);
  const double count = value * (unit == "k" ? 1024 : unit == "m" ? 1024 * 1024 : 1);
  if ((!unit.empty() && unit != "k" && unit != "m") || count != std::floor(count)) {
    refuse(what, text, "is not a whole number, such as 512 or 4k");
  }
  if (count < 0) refuse(what, text, "is negative");
  if (const std::size_t point = text.find('.');
      unit.empty() && point != std::string_view::npos && trimmed(text.substr(point)) == ".000") {
    refuse(what, text, "is ambiguous, since a point may mark thousands; write digits alone");
  }
  if (count > largest_value) refuse(what, text, "is too large");
  return static_cast<std::int64_t>(count);
}

std::int64_t parse_size(std::string_view text, std::string_view what) {
  const auto [value, unit] = read_quantity(text);
  double bytes = unit.empty() && value >= least_bare_bytes ? value : NAN;
  for (std::size_t power = 0; power < binary_units.size(); ++power) {
    // As docker, Slurm and Kubernetes read them, 24G and 24Gi are 24GiB.
    if (!unit.empty() && lower_case(binary_units[power]).starts_with(unit))
      bytes = value * std::pow(1024.0, power);
    if (unit == lower_case(si_units[power])) bytes = value * std::pow(1000.0, power);
  }
  if (std::isnan(bytes)) refuse(what, text, "is not a size with a unit, such as 12GiB or 500MB");
  if (bytes < 0) refuse(what, text, "is negative");
  if (bytes > largest_value) refuse(what, text, "is too large");
  return std::llround(bytes);
}

double parse_percent(std::string_view text, std::string_view what) {
  const auto [value, unit] = read_quantity(text);
  if (!std::isfinite(value) || (unit != "%" && (value != 0 || !unit.empty()))) {
    refuse(what, text, "is not a percentage, such as 5%");
  }
  if (value < 0) refuse(what, text, "is negative");
  return value / 100;
}

double parse_share(std::string_view text, std::string_view what) {
  const auto [value, unit] = read_quantity(text);
  const double share = unit.empty() ? value : unit == "%" ? value / 100 : NAN;
  if (std::isnan(share) || share <= 0 || share > 1)
    refuse(what, text, "is not a share above 0 and up to 1, such as 0.9");
  return share;
}

std::chrono::duration<double> parse_time(std::string_view text, std::string_view what) {
  const auto [value, unit] = read_quantity(text);
  for (const auto& [name, seconds] :
       {std::pair("", 1.0), {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}}) {
    if (unit == name && value >= 0 && value * seconds <= 1e8)
      return std::chrono::duration<double>(value * seconds);
  }
  refuse(what, text, "is not a time, such as 2, 500ms, 90s, 10m or 2h");
}

void check_range(std::string_view what, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value >= least && value <= most) return;
  throw InputError(fmt::format("{} is {}, and must be from {} to {}", what, value, least, most));
}

std::string format_count(std::int64_t count) {
  return count > 0 && count % kib == 0 ? fmt::format("{}k", count / kib) : std::to_string(count);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string format_figure(double value) {
  if (value == 0) return "0";
  const double digits = 2 - std::floor(std::log10(std::abs(value)));
  return fmt::format("{:.{}f}", value, static_cast<int>(std::clamp(digits, 0.0, 6.0)));
}

std::string format_size(std::int64_t bytes, Units units) {
  const auto& names = units == Units::binary ? binary_units : si_units;
  const double step = units == Units::binary ? 1024 : 1000;
  auto value = static_cast<double>(bytes);
  std::size_t power = 0;
  for (; std::abs(value) >= step && power + 1 < names.size(); ++power) value /= step;
  if (power == 0) return fmt::format("{} B", bytes);
  if (power >= 3) return fmt::format("{:.2f} {}", value, names[power]);
  return fmt::format("{} {}", format_figure(value), names[power]);
}

}  // namespace memprof
