// What the charts of a report show. svg.cpp draws them.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/names.hpp"

namespace memprof::render {
namespace {

using Style = Curve::Style;

constexpr std::size_t most_bands = 16;
constexpr double width_between_phases = 0.2;
/// A capacity of so many times the peak would flatten the timeline.
constexpr std::int64_t most_empty_chart = 16;

double in_units(std::int64_t bytes, const Scale& scale) {
  return static_cast<double>(bytes) / scale.unit_bytes;
}

Curve capacity_curve(const View& view, const Scale& scale, double from, double to) {
  const std::int64_t bytes = view.first.device.capacity_bytes.value_or(0);
  const double y = in_units(bytes, scale);
  return {.name = "capacity, " + view.size(bytes),
          .style = Style::limit,
          .points = {{.x = from, .y = y}, {.x = to, .y = y}}};
}

/// Gives the chart its x axis, and returns each point's place on it. A few phases each get the same
/// room, since the one that makes the peak may have the fewest events.
std::vector<double> lay_out(const Run& run, Chart& chart) {
  const std::vector<TimelinePoint>& points = run.timeline;
  std::vector<double> places;
  for (auto start = points.begin(); start != points.end();) {
    const auto end = std::find_if(start, points.end(),
                                  [&](const TimelinePoint& p) { return p.phase != start->phase; });
    const double from = chart.bands.empty() ? 0 : chart.bands.back().to;
    const double width = start->phase.empty() ? width_between_phases : 1;
    for (auto point = start; point != end; ++point)
      places.push_back(from + width * share_of(2 * (point - start) + 1, 2 * (end - start)));
    chart.bands.push_back({.name = start->phase, .from = from, .to = from + width});
    start = end;
  }
  places.front() = 0;
  places.back() = chart.bands.back().to;
  chart.x_label = "phases in order, not to scale";
  if (chart.bands.size() > 1 && chart.bands.size() <= most_bands) return places;
  chart.bands.clear();
  // A virtual card's clock is the host's, and a snapshot may have none.
  const bool timed = run.device.kind != DeviceKind::virtual_gpu && points.back().time_ms > 0;
  chart.x_label = timed ? "seconds" : "% of the run";
  for (std::ptrdiff_t i = 0; i < std::ssize(points); ++i)
    places[i] = timed ? points[i].time_ms / 1e3 : 100 * share_of(i, std::ssize(points) - 1);
  return places;
}

}  // namespace

Section context_chart(const View& view) {
  const auto capacity = view.first.device.capacity_bytes;
  const Scale scale(capacity.value_or(needed_bytes(view.first.memory).value_or(0)), view.units);
  Chart chart{.title = "Memory needed against context",
              .x_label = "context, tokens",
              .y_label = scale.unit,
              .log_x = true};
  std::map<double, std::string> contexts;
  for (const Series& series : view.series) {
    std::optional<std::int64_t> batch;
    for (const Run* run : series.runs) {
      if (!run->workload || !run->memory.peak_allocated_bytes) continue;
      const Workload& workload = *run->workload;
      if (std::exchange(batch, workload.batch) != workload.batch) {
        chart.curves.push_back(
            {.name = series.title +
                     (view.several_batches ? fmt::format(", batch {}", workload.batch) : "")});
      }
      const auto x = static_cast<double>(workload.context);
      const std::int64_t needed = needed_bytes(run->memory).value_or(0);
      contexts[x] = format_count(workload.context);
      chart.curves.back().points.push_back(
          {.x = x,
           .y = in_units(needed, scale),
           .value =
               fmt::format("{} at {}: {}{}", chart.curves.back().name, contexts[x],
                           view.size(needed), run->status == Status::ok ? "" : ", out of memory")});
    }
  }
  if (contexts.size() < 2) return {};
  chart.x_ticks.assign(contexts.begin(), contexts.end());
  if (capacity)
    chart.curves.push_back(
        capacity_curve(view, scale, contexts.begin()->first, contexts.rbegin()->first));
  return {chart};
}

Section timeline_chart(const View& view) {
  const std::vector<const Series*> shown = view.focused();
  if (shown.empty() || shown[0]->focus->timeline.size() < 2) return {};
  const Run& run = *shown[0]->focus;
  const Scale scale(run.memory.peak_bytes.value_or(0), view.units);
  Chart chart{.title = "Timeline of " + view.title_at(*shown[0], run), .y_label = scale.unit};
  const std::vector<double> places = lay_out(run, chart);
  Curve reserved{
      .name = is_plain_cuda(view.profile) ? "taken from the card" : "with PyTorch's cache",
      .style = Style::guide};
  for (std::size_t top = all_categories.size(); top-- > 0;) {
    const Category category = all_categories[top];
    const Part part = part_of(category, 0);
    Curve curve{.name = part.name, .style = Style::area, .hue = part.hue};
    // The timeline has only categories, so this one takes the colour of what it mostly is.
    if (category == Category::other && trains(run)) {
      curve.name = "gradients, optimiser and the rest";
      curve.hue = run.memory.optimizer_state_bytes > run.memory.gradients_bytes ? Hue::optimizer
                                                                                : Hue::gradients;
    }
    bool present = false;
    for (const TimelinePoint& point : run.timeline) {
      const double x = places[curve.points.size()];
      std::int64_t stacked = 0;
      for (std::size_t below = 0; below <= top; ++below) stacked += point.peak.bytes[below];
      present = present || point.peak[category] > 0;
      curve.points.push_back(
          {.x = x,
           .y = in_units(stacked, scale),
           .value = fmt::format("{}{}{} {} of {}", point.phase, point.phase.empty() ? "" : ": ",
                                curve.name, view.size(point.peak[category]),
                                view.size(point.peak.total()))});
      if (top == 0 && point.reserved_bytes && run.status == Status::ok)
        reserved.points.push_back({.x = x, .y = in_units(point.reserved_bytes.value_or(0), scale)});
    }
    if (present) chart.curves.push_back(std::move(curve));
  }
  if (!reserved.points.empty()) chart.curves.push_back(std::move(reserved));
  if (const auto capacity = run.device.capacity_bytes) {
    Curve limit = capacity_curve(view, scale, 0, places.back());
    if (*capacity / most_empty_chart > run.memory.peak_bytes) {
      limit.name += ", far above";
      limit.points.clear();
    }
    chart.curves.push_back(std::move(limit));
  }
  return {chart};
}

Section roofline_chart(const View& view) {
  Chart chart{.x_label = "FLOP for each byte", .y_label = "TFLOP/s", .log_x = true, .log_y = true};
  std::optional<Ceilings> ceilings;
  double least = 1;
  double most = 1;
  for (const Series& series : view.series) {
    Curve curve{.name = series.title, .style = Style::dots};
    for (const Run* run : series.runs) {
      for (const PhaseResult& phase : run->phases) {
        if (!phase.roofline || !phase.time || !run->ceilings || !run->workload) continue;
        if (!ceilings) ceilings = run->ceilings;
        const double intensity = phase.roofline->flops / phase.roofline->bytes;
        const double tflops = phase.roofline->flops / phase.time->median_ms / 1e9;
        least = std::min(least, intensity);
        most = std::max(most, intensity);
        curve.points.push_back(
            {.x = intensity,
             .y = tflops,
             .value = fmt::format("{} {} at {}: {} TFLOP/s", series.title, phase.name,
                                  view.workload_name(*run->workload), format_figure(tflops))});
      }
    }
    chart.curves.push_back(std::move(curve));
  }
  if (!ceilings) return {};
  const bool estimated = ceilings->source == TimeSource::estimated;
  chart.title = estimated ? "Roofline (estimated)" : "Roofline (measured)";
  const double ridge = ceilings->flops_per_s / ceilings->bytes_per_s;
  Curve roof{.name = "ceilings of " + view.series[0].title, .style = Style::limit};
  for (const double x : {std::min(least, ridge) / 2, ridge, std::max(most, ridge) * 2}) {
    roof.points.push_back({.x = x, .y = std::min(x, ridge) * ceilings->bytes_per_s / 1e12});
  }
  chart.curves.push_back(std::move(roof));
  return {chart};
}

}  // namespace memprof::render
