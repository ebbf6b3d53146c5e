// A plan's charts: cost against each latency, and the answer's latencies against its load.
#include <fmt/format.h>

#include "cli/render/plan/words.hpp"

namespace memprof::render {
namespace {

using traffic::Latencies;

struct Measure {
  const char* name;
  double Latencies::* ms;
  std::optional<double> target_ms;

  /// One far past the slowest point would squeeze them all into a corner.
  std::optional<double> target_near(double slowest_ms) const {
    constexpr double furthest = 4;
    return target_ms > furthest * slowest_ms ? std::nullopt : target_ms;
  }
};

std::string axis_label(const Rentals& all) {
  return fmt::format("ms at the {:g}th percentile, estimated", all.targets.percentile);
}

void add_costs(const Rentals& all, const Measure& measure, Section& section) {
  Curve safe{.name = "serves safely", .style = Curve::Style::dots};
  Curve close{.name = "only within our error", .style = Curve::Style::dots};
  double dearest = 0;
  double slowest = 0;
  for (const Rental& r : shown_rentals(all)) {
    if (!r.cost || !r.latencies) continue;
    slowest = std::max(slowest, (*r.latencies).*measure.ms);
    dearest = std::max(dearest, r.cost->cost_per_hour);
    (r.risk.empty() ? safe : close)
        .points.push_back({(*r.latencies).*measure.ms, r.cost->cost_per_hour, rental_words(all, r),
                           cards_words(r)});
  }
  if (dearest == 0) return;
  Chart chart{.title = std::string("Cost against ") + measure.name,
              .x_label = axis_label(all),
              .y_label = (all.prices.currency.empty() ? "cost" : all.prices.currency) + " an hour",
              .curves = {safe}};
  if (!close.points.empty()) chart.curves.push_back(close);
  if (const auto ms = measure.target_near(slowest))
    chart.curves.push_back(
        {.name = "target", .style = Curve::Style::limit, .points = {{*ms, 0}, {*ms, dearest}}});
  section.emplace_back(chart);
}

void add_loads(const Rentals& all, const Measure& measure, Section& section) {
  const auto& by_load = all.headroom.by_load;
  if (by_load.size() < 2) return;
  Curve curve{.name = cards_words(all.results[0])};
  for (const auto& [amount, found] : by_load) {
    curve.points.push_back(
        {amount, found.*measure.ms,
         fmt::format("{}: {} ms", load_words(all, amount), format_figure(found.*measure.ms)),
         amount == all.load.amount() ? "your load" : ""});
  }
  Chart chart{.title = fmt::format("The cheapest: {} against load", measure.name),
              .x_label = all.load.users > 0 ? "users" : "requests a second",
              .y_label = axis_label(all),
              .curves = {curve}};
  if (const auto ms = measure.target_near(by_load.back().second.*measure.ms))
    chart.curves.push_back({.name = "target",
                            .style = Curve::Style::limit,
                            .points = {{0, *ms}, {by_load.back().first, *ms}}});
  section.emplace_back(chart);
}

}  // namespace

Section plan_charts(const Rentals& all) {
  const std::array measures = {
      Measure{"the time a token", &Latencies::token_ms, all.targets.token_ms},
      Measure{"the time to the first token", &Latencies::first_token_ms,
              all.targets.first_token_ms}};
  Section section;
  for (const auto add : {add_costs, add_loads}) {
    for (const Measure& measure : measures) add(all, measure, section);
  }
  return section;
}

}  // namespace memprof::render
