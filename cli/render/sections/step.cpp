// How long a program trains, and what that costs on each card.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/timing/step_time.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

/// Of a step, below which a part is not worth a row.
constexpr double least_share = 0.005;

std::string hours_words(double hours) {
  if (hours >= 72) return format_figure(hours / 24) + " days";
  if (hours >= 1) return format_figure(hours) + " hours";
  return hours >= 1.0 / 60 ? format_figure(60 * hours) + " minutes"
                           : format_figure(3600 * hours) + " seconds";
}

/// Null unless the run fits and its step has a time.
const TrainingStep* timed_step(const Run& run) {
  return run.status == Status::ok && run.step && run.step->time ? &*run.step : nullptr;
}

double step_ms(const TrainingStep& step) { return step.time.value_or(Timing{}).median_ms; }

std::string token_rate(const TrainingStep& step) {
  const double rate = 1e3 * real(step.tokens) / step_ms(step);
  return format_figure(std::stod(fmt::format("{:.3g}", rate)));
}

std::string rent_words(const Rent& rent, double amount) { return money(rent.currency, amount); }

}  // namespace

std::optional<Figure> step_figure(const View& view) {
  const TrainingStep* step = timed_step(view.first);
  if (step == nullptr) return std::nullopt;
  Figure figure{.label = "Speed", .value = time_words(step_ms(*step)) + " a step"};
  if (step->tokens > 0) {
    figure.rest =
        fmt::format(", {} tokens a second{}", token_rate(*step),
                    view.first.training.value_or(Training{}).ranks > 1 ? " in each rank" : "");
  }
  figure.rest += " (estimated)";
  return figure;
}

std::optional<Figure> whole_run_figure(const View& view) {
  const Run& run = view.first;
  const auto work = training_work(run);
  if (!work) return std::nullopt;
  const auto steps = run.training.value_or(Training{}).planned_steps;
  Figure figure{.label = steps ? "The whole run" : "Takes",
                .value = hours_words(work->hours),
                .rest = " for " + (steps ? counted(*steps, "step") : work->name)};
  if (const auto& rent = run.rent) {
    figure.rest +=
        fmt::format(", {} at {} an hour", rent_words(*rent, work->hours * rent->cost_per_hour),
                    rent_words(*rent, rent->cost_per_hour));
  }
  figure.rest += " (estimated; without evaluating or saving)";
  return figure;
}

Section step_section(const View& view) {
  const Run& run = view.first;
  const TrainingStep* step = timed_step(run);
  if (step == nullptr) return {};
  Table table{.columns = {{.title = "A step (estimated)", .align = Align::left},
                          {.title = "time"},
                          {.title = "limited by", .align = Align::left}}};
  double transfer_ms = 0;
  double wait_ms = 0;
  for (const StepPart& part : step->parts) {
    const Timing time = part.time.value_or(Timing{});
    transfer_ms += part.operators.transfer_ms.value_or(0) / real(step->timed_steps);
    const double waits = part.operators.wait_ms.value_or(0) / real(step->timed_steps);
    wait_ms += waits;
    if (time.median_ms < least_share * step_ms(*step)) continue;
    table.rows.push_back({{.text = "  " + part.name},
                          {.text = time_words(time.median_ms)},
                          {.text = time.host_ms > time.gpu_ms   ? "the CPU"
                                   : 2 * waits > time.median_ms ? "transfers"
                                                                : "the GPU"}});
  }
  const Timing whole = step->time.value_or(Timing{});
  table.rows.push_back(
      {{.text = "  = a step"},
       {.text = time_words(whole.median_ms)},
       {.text = fmt::format("likely {} to {}", time_words(whole.low_ms.value_or(0)),
                            time_words(whole.high_ms.value_or(0)))}});
  Section section = {table};
  if (transfer_ms >= least_share * whole.median_ms) {
    section.emplace_back(
        remark(fmt::format("Transfers take {}, and kernels wait for {} of that.",
                           time_words(transfer_ms), percent(wait_ms / transfer_ms))));
  }
  section.emplace_back(
      aside(fmt::format("The mean of {}. {} Reading the data is taken to cost nothing.",
                        counted(step->timed_steps, "step"), basis_remark(run))));
  if (run.rent) section.emplace_back(aside("The price is from " + run.rent->source + "."));
  return section;
}

Section cards_section(std::span<const Run* const> runs, Units units) {
  const char* work_name = nullptr;
  for (const Run* run : runs) {
    if (const auto work = training_work(*run)) work_name = work->name;
  }
  const bool trains = work_name != nullptr;
  Table table{.columns = {{.title = "Cheapest first", .align = Align::left},
                          {.title = "verdict", .align = Align::left},
                          {.title = "spare"},
                          {.title = "an hour"}}};
  if (trains) {
    for (const char* title : {"a step", work_name, "cost"})
      table.columns.push_back({.title = title});
  }
  std::string source;
  for (const Run* run : runs) {
    const auto& rent = run->rent;
    if (rent) source = rent->source;
    const bool is_whole =
        run->status == Status::ok || (run->out_of_memory && run->out_of_memory->rerun_uncapped);
    const auto spare = is_whole ? run->memory.headroom_bytes : std::nullopt;
    Cell verdict = verdict_words(*run);
    if (verdict_of(*run) == Verdict::too_close) verdict.text = "TOO CLOSE";
    if (run->status == Status::ok && !verdict_of(*run))
      verdict = {.text = "NOT MEASURED", .tone = Tone::bad};
    if (!run->unanswered_reads.empty()) verdict.text += " (!)";
    auto& row = table.rows.emplace_back(
        std::vector<Cell>{{.text = "  " + run->device.gpu.value_or(run->device.name)},
                          verdict,
                          {.text = spare ? format_size(*spare, units) : "-"},
                          {.text = rent ? rent_words(*rent, rent->cost_per_hour) : "-"}});
    if (const auto work = training_work(*run)) {
      const double hours = work->hours;
      row.push_back({.text = time_words(step_ms(*timed_step(*run)))});
      row.push_back({.text = hours_words(hours)});
      row.push_back({.text = rent ? rent_words(*rent, hours * rent->cost_per_hour) : "-"});
    }
    row.resize(table.columns.size(), {.text = "-"});
  }
  Section section = {table};
  if (trains)
    section.emplace_back(
        remark("Times are estimated, so costs within a quarter of each other may swap."));
  if (std::ranges::any_of(runs, [](const Run* run) { return run->status != Status::ok; }))
    section.emplace_back(remark("--details has each card's report, with its error and advice."));
  if (!source.empty()) section.emplace_back(remark("Prices are from " + source + "."));
  if (std::ranges::any_of(runs, [](const Run* run) { return !run->rent; }))
    section.emplace_back(remark("A card with no price follows those with one; see --prices."));
  return section;
}

}  // namespace memprof::render
