#include "models/traffic/arrivals.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ctime>

#include "base/text.hpp"

namespace memprof::traffic {
namespace {

/// A shorter stretch, or one with fewer requests, is busy by chance, which the simulation has too.
constexpr double least_stretch_s = 60;
constexpr std::size_t least_stretch_requests = 100;
/// Unix times of 2014 and of 2096. Those in finer units are powers of 1000 times as large.
constexpr double first_unix_s = 1.4e9;
constexpr double last_unix_s = 4e9;

std::optional<double> iso_seconds(std::string text) {
  if (const std::size_t at = text.find_first_of("T "); at != std::string::npos) text[at] = ' ';
  std::tm time{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%d %H:%M:%S", &time);
  if (rest == nullptr) return std::nullopt;
  double fraction = 0;
  if (*rest == '.') rest = std::from_chars(rest, text.data() + text.size(), fraction).ptr;
  std::tm zone{};
  if (*rest != 0 && trimmed(rest) != "UTC" && strptime(rest, " %z", &zone) == nullptr)
    return std::nullopt;
  return static_cast<double>(timegm(&time) - zone.tm_gmtoff) + fraction;
}

std::optional<double> unix_seconds(double value) {
  for (const double unit_s : {1.0, 1e-3, 1e-6, 1e-9}) {
    if (value * unit_s >= first_unix_s && value * unit_s < last_unix_s) return value * unit_s;
  }
  return std::nullopt;
}

std::optional<double> number_in(std::string text) {
  std::ranges::replace(text, ',', '.');
  double value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> calendar_seconds(const std::string& text) {
  const auto number = number_in(text);
  return number ? unix_seconds(*number) : iso_seconds(text);
}

void Arrivals::add(const std::string& text, std::optional<double> unit_s) {
  if (!problem_.empty()) return;
  const auto number = number_in(text);
  const auto seconds = number && unit_s ? *number * *unit_s : calendar_seconds(text);
  if (seconds) return seconds_.push_back(*seconds);
  problem_ = text.empty() ? "a request has no time"
             : number     ? "its time " + in_quotes(text) +
                            " has no unit, which a title such as time_s or time_ms would give"
                      : "its time " + in_quotes(text) + " is not like 2026-01-31 23:59:59";
}

std::optional<double> Arrivals::busiest_rate() {
  if (!problem_.empty()) return std::nullopt;
  std::ranges::sort(seconds_);
  if (seconds_.empty() || seconds_.front() == seconds_.back()) {
    problem_ = "its requests all have one time";
    return std::nullopt;
  }
  const auto rate = [&](std::size_t first, std::size_t last) {
    return static_cast<double>(last - first) / (seconds_[last] - seconds_[first]);
  };
  double busiest = rate(0, seconds_.size() - 1);
  for (std::size_t first = 0, last = 0; last < seconds_.size();) {
    if (last - first < least_stretch_requests ||
        seconds_[last] - seconds_[first] < least_stretch_s) {
      ++last;
    } else {
      busiest = std::max(busiest, rate(first++, last));
    }
  }
  return busiest;
}

}  // namespace memprof::traffic
