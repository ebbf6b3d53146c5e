#include "analysis/trend.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>
#include "base/text.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::size_t fewest_idle_points = 24;
/// Of the peak: less than this is not worth calling load or fragmentation.
constexpr double noticeable_share = 0.05;

struct Floor {
  std::int64_t bytes = 0;
  double time_ms = 0;
  std::int64_t step = 0;
};

struct Third {
  std::int64_t peak_bytes = 0;
  std::int64_t working_bytes = 0;
  std::int64_t reserved_bytes = 0;
};

bool matters(const Growth& growth) {
  const std::int64_t bytes = growth.to_bytes - growth.from_bytes;
  return growth_matters(bytes, growth.steps > 0 ? bytes / growth.steps : 0);
}

struct Rise {
  Growth growth;
  /// False when it went up and has stayed level since.
  bool continues = false;
};

/// A floor has risen when all of its latest values lie above all of its early ones, which noise
/// hardly ever does.
std::optional<Rise> find_rise(std::span<const Floor> floors) {
  const auto highest = [](auto part) { return std::ranges::max(part, {}, &Floor::bytes).bytes; };
  const auto lowest = [](auto part) { return std::ranges::min(part, {}, &Floor::bytes).bytes; };
  const std::size_t third = floors.size() / 3;
  const std::int64_t early = highest(floors.first(third));
  const auto latest = floors.last(std::max<std::size_t>(3, floors.size() / 16));
  if (lowest(latest) <= early) return std::nullopt;

  const Floor& from = *std::find_if(floors.rbegin(), floors.rend(),
                                    [&](const Floor& f) { return f.bytes <= early; });
  const Floor& to = floors.back();
  const auto risen = floors.subspan(&from - floors.data() + 1);
  return Rise{.growth = {.from_bytes = from.bytes,
                         .to_bytes = to.bytes,
                         .seconds = (to.time_ms - from.time_ms) / 1e3,
                         .steps = to.step - from.step},
              .continues = lowest(risen.last((risen.size() + 2) / 3)) >
                           highest(risen.subspan(risen.size() / 3, 1))};
}

}  // namespace

std::string growth_text(const Growth& growth, const Device& device, Units units) {
  const auto per = [&](double count, const char* unit) {
    const double rate = static_cast<double>(growth.to_bytes - growth.from_bytes) / count;
    return format_size(std::llround(std::min(rate, 1e18)), units) + unit;
  };
  std::vector<std::string> rates;
  if (growth.steps > 0) rates.push_back(per(static_cast<double>(growth.steps), " a step"));
  if (growth.seconds > 0 && device.kind != DeviceKind::virtual_gpu) {
    rates.push_back(growth.seconds >= 600 ? per(growth.seconds / 3600, " an hour")
                                          : per(growth.seconds, " a second"));
  }
  return fmt::format("from {} to {}{}{}", format_size(growth.from_bytes, units),
                     format_size(growth.to_bytes, units), rates.empty() ? "" : ", at ",
                     joined(rates, " or "));
}

std::optional<Growth> leak_of(const Run& run) {
  if (run.workload) return std::nullopt;
  if (const auto& leak = run.leak) {
    return Growth{.to_bytes = leak->bytes,
                  .steps = std::llround(
                      static_cast<double>(leak->bytes) /
                      static_cast<double>(std::max<std::int64_t>(1, leak->bytes_per_step)))};
  }
  return find_trend(run.timeline).value_or(Trend{}).leak;
}

std::optional<Trend> find_trend(std::span<const TimelinePoint> timeline) {
  std::vector<const TimelinePoint*> points;
  for (const TimelinePoint& point : timeline) {
    if (point.idle) points.push_back(&point);
  }
  if (points.size() < fewest_idle_points) return std::nullopt;
  const std::size_t first = points.size() / 4;

  Trend trend;
  std::array<Third, 3> thirds;
  std::vector<Floor> rest;
  std::vector<Floor> cache;
  for (std::size_t i = first; i < points.size(); ++i) {
    const TimelinePoint& point = *points[i];
    const Split idle = point.idle.value_or(Split{});
    Third& third = thirds[(i - first) * thirds.size() / (points.size() - first)];
    // Each thread and stream takes one workspace, and keeps it.
    rest.push_back({.bytes = idle.total() - idle[Category::kv_cache] - idle[Category::workspace],
                    .time_ms = point.time_ms,
                    .step = point.idle_step.value_or(0)});
    cache.push_back({.bytes = idle[Category::kv_cache],
                     .time_ms = point.time_ms,
                     .step = point.idle_step.value_or(0)});
    third.peak_bytes = std::max(third.peak_bytes, point.peak.total());
    third.working_bytes = std::max(third.working_bytes, point.peak.total() - idle.total());
    third.reserved_bytes = std::max(third.reserved_bytes, point.reserved_bytes.value_or(0));
    trend.idle_bytes = idle.total();
    if (point.largest_free_block_bytes)
      trend.largest_free_block_bytes = point.largest_free_block_bytes;
  }

  const auto& [early, middle, late] = thirds;
  if (const auto found = find_rise(rest); found && matters(found->growth))
    (found->continues ? trend.leak : trend.step) = found->growth;
  if (const auto found = find_rise(cache); found && matters(found->growth))
    trend.cache = found->growth;
  const double least_bytes = noticeable_share * static_cast<double>(late.peak_bytes);
  const auto rise = [&](std::int64_t from, std::int64_t to) -> std::optional<Growth> {
    if (static_cast<double>(to - from) <= least_bytes) return std::nullopt;
    return Growth{.from_bytes = from, .to_bytes = to};
  };
  trend.load = rise(early.working_bytes, late.working_bytes);
  // Against the highest peak so far, since the allocator keeps what an earlier burst needed.
  std::int64_t early_peak = early.peak_bytes;
  for (std::size_t i = 0; i < first; ++i)
    early_peak = std::max(early_peak, points[i]->peak.total());
  const std::int64_t late_peak = std::max({early_peak, middle.peak_bytes, late.peak_bytes});
  // A leak makes the allocator take whole segments, whose unused ends are not fragmentation.
  if (!trend.leak && late.reserved_bytes > late_peak) {
    trend.fragmentation = rise(std::max<std::int64_t>(early.reserved_bytes - early_peak, 0),
                               late.reserved_bytes - late_peak);
  }
  return trend;
}

}  // namespace memprof
