// `fit` where layers may stay on the host: a context and layers for each card, and its command.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/render/fit.hpp"
#include "cli/render/parts.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

/// Of the whole catalogue, one answer's flags serve as an example.
constexpr std::size_t most_flag_groups = 4;

std::vector<Cell> layers_row(const Fit& fit, const FitResult& result, Units units) {
  std::vector<Cell> row = {{.text = result.gpu}, {.text = std::to_string(result.workload.batch)}};
  const Found& found = result.found;
  if (!found.run || !found.run->workload) {
    if (result.counts_layers) row.push_back({.text = std::to_string(result.workload.context)});
    row.push_back({.text = "none", .tone = Tone::bad});
    return row;
  }
  const Workload& answer = *found.run->workload;
  const std::int64_t all = fit.all_layers.value_or(0);
  const std::int64_t layers = answer.options.gpu_layers.value_or(all);
  row.insert(row.end(), {{.text = std::to_string(answer.context),
                          .tone = result.counts_layers ? Tone::plain : Tone::good},
                         {.text = fmt::format("{} of {}", layers, all),
                          .tone = layers < all ? Tone::warning : Tone::good},
                         {.text = format_size(found.run->memory.headroom_bytes.value_or(0), units)},
                         {.text = format_size(sum_of(found.run->memory.host_buffers), units)},
                         {.text = found.too_large ? "the card" : "the model"}});
  return row;
}

/// The card that takes most of the model, and then the longest context.
Document layers_answer(const Fit& fit, Units units) {
  const std::int64_t all = fit.all_layers.value_or(0);
  const auto reach = [&](const FitResult& result) -> std::pair<std::int64_t, std::int64_t> {
    const auto answer = answer_of(result);
    if (!answer) return {-1, 0};
    return {answer->options.gpu_layers.value_or(all), answer->context};
  };
  const FitResult& best = *std::ranges::max_element(fit.results, {}, reach);
  if (!best.found.run) return {{Paragraph{.text = "NOTHING FITS", .tone = Tone::bad}}};
  const Run& run = *best.found.run;
  const auto [layers, context] = reach(best);
  const std::string where = fmt::format("context {}, on {}{}", context, best.gpu,
                                        fit.results.size() > 1 ? " (the most of any here)" : "");
  const Paragraph verdict =
      layers < all
          ? Paragraph{fmt::format("FITS IN PART: {} of {} layers at {}; the rest run, more "
                                  "slowly, on the CPU",
                                  layers, all, where),
                      Tone::warning}
          : Paragraph{"FITS: all layers at " + where, Tone::good};
  return {{verdict},
          {Figures{{"On the card", format_size(need_of(run).value_or(0), units),
                    ": " + shares_text(run)},
                   {"On the host", format_size(sum_of(run.memory.host_buffers), units), ""}},
           StackedBars{.bars = {bar_of(best.gpu, run, units)}, .units = units}}};
}

/// Once for all the cards that share an answer.
Section flags_section(const Fit& fit) {
  std::vector<std::pair<const FitResult*, std::vector<std::string>>> groups;
  for (const FitResult& result : fit.results) {
    if (!result.deployment) continue;
    auto group = std::ranges::find(groups, result.deployment,
                                   [](const auto& one) { return one.first->deployment; });
    if (group == groups.end()) group = groups.insert(group, {&result, {}});
    group->second.push_back(result.gpu);
  }
  const bool too_many = groups.size() > most_flag_groups;
  if (too_many) groups.resize(1);
  Section section;
  for (const auto& [result, cards] : groups) {
    section.emplace_back(Paragraph{.text = "For " + joined(cards) + ":", .tone = Tone::strong});
    section.emplace_back(Command{result->command});
    for (const Run run = result->found.run.value_or(Run{}); const std::string& note : run.notes)
      section.emplace_back(remark(note));
  }
  if (too_many)
    section.emplace_back(Paragraph{.text = "For another row's flags, ask for it alone (--gpu)."});
  return section;
}

}  // namespace

Document layers_report(const Fit& fit, const Section& warnings, Units units) {
  Table table{.columns = {{.title = "GPU", .align = Align::left},
                          {.title = "slots"},
                          {.title = "context"},
                          {.title = "layers"},
                          {.title = "spare"},
                          {.title = "host"},
                          {.title = "limit", .align = Align::left}}};
  for (const FitResult& result : fit.results) table.rows.push_back(layers_row(fit, result, units));
  std::string method = fmt::format(
      "Each answer is by rule, for a card made {:g}% smaller; spare is of the whole card. Each "
      "slot holds the context.",
      100 * fit.margin);
  if (fit.axis != Axis::layers && std::ranges::any_of(fit.results, &FitResult::counts_layers))
    method +=
        " Where the whole model does not fit at 4k, layers are counted; --context sets the length.";
  Document document = layers_answer(fit, units);

  document.insert(document.end(), {warnings, {table, remark(method)}, flags_section(fit)});
  return document;
}

}  // namespace memprof::render
