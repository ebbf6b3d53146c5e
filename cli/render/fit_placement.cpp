// `fit` for GGUF models: a context, a placement and its speed for each machine or file.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/render/fit.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/questions/placement.hpp"

namespace memprof::render {
namespace {

/// Of more rows, the best one's command serves as an example.
constexpr std::size_t most_commands = 4;

std::string subject_of(const FitResult& result) {
  return result.file.empty() ? result.gpu : printable(result.file) + " on " + result.gpu;
}

Table placement_table(const Fit& fit, Units units) {
  const bool ranks_files = !fit.results[0].file.empty();
  const bool several_machines =
      std::ranges::any_of(fit.results, [&](auto& r) { return r.gpu != fit.results[0].gpu; });
  Table table{.columns = {{.title = ranks_files ? "file" : "GPU", .align = Align::left},
                          {.title = ranks_files ? "size" : "slots"},
                          {.title = "longest"},
                          {.title = "context"},
                          {.title = "on the CPU", .align = Align::left},
                          {.title = "prompt"},
                          {.title = "tok/s"}}};
  for (const FitResult& result : fit.results) {
    auto& row = table.rows.emplace_back(std::vector<Cell>{
        {.text = ranks_files && !several_machines ? printable(result.file) : subject_of(result)},
        {.text = ranks_files ? format_size(result.file_bytes, units)
                             : std::to_string(result.workload.batch)},
        {.text = result.longest_context ? std::to_string(*result.longest_context) : "-"},
        {.text = std::to_string(answer_of(result).value_or(result.workload).context)}});
    if (!result.found.run) {
      row.push_back({.text = result.error ? "failed" : "does not fit", .tone = Tone::bad});
      continue;
    }
    const Run& run = *result.found.run;
    const std::string on_host = host_share(run, units);
    row.insert(row.end(), {{.text = on_host.empty() ? "nothing" : on_host,
                            .tone = on_host.empty() ? Tone::good : Tone::warning},
                           {.text = rate_text(run, early_prefill_phase)},
                           {.text = rate_text(run, early_decode_phase)}});
  }
  return table;
}

/// Wholly on the cards: the largest file, and then the longest context. Else the fastest.
const FitResult& best_of(const Fit& fit) {
  return *std::ranges::max_element(fit.results, {}, [](const FitResult& result) {
    const Run run = result.found.run.value_or(Run{});
    const bool is_whole = run.placement && !uses_host(*run.placement);
    return std::tuple(is_whole, is_whole ? result.file_bytes : 0,
                      is_whole ? run.workload.value_or(Workload{}).context : 0,
                      result.found.run.has_value(), tokens_per_s(run, early_decode_phase));
  });
}

Document placement_answer(const Fit& fit, const FitResult& best, Units units) {
  if (!best.found.run) {
    const bool failed = std::ranges::all_of(fit.results, [](auto& r) { return !!r.error; });
    Section section = {Paragraph{.text = failed ? "FAILED" : "NOTHING FITS", .tone = Tone::bad}};
    if (const FitResult& least = fit.results.back(); least.refusal)
      section.emplace_back(remark(fmt::format("{}: {}.", subject_of(least), *least.refusal)));
    return {section};
  }
  const Run& run = *best.found.run;
  const Cell verdict = verdict_words(run);
  Figures figures = {
      {"On the cards", format_size(need_of(run).value_or(0), units), ": " + shares_text(run)},
      host_figure(run, units)};
  if (const auto speed = rates_figure(run)) figures.push_back(*speed);
  return {{Paragraph{fmt::format("{}: {}, at context {}{}", verdict.text, subject_of(best),
                                 answer_of(best).value_or(Workload{}).context,
                                 fit.results.size() > 1 ? " (the best of these)" : ""),
                     verdict.tone}},
          {figures, StackedBars{.bars = {bar_of(best.gpu, run, units)}, .units = units}}};
}

Section commands_section(const Fit& fit, const FitResult& best) {
  const bool too_many = fit.results.size() > most_commands;
  Section section;
  for (const FitResult& result : fit.results) {
    if (!result.found.run || (too_many && &result != &best)) continue;
    section.emplace_back(
        Paragraph{.text = "For " + subject_of(result) + ":", .tone = Tone::strong});
    if (result.deployment) section.emplace_back(Command{result.command});
    for (const std::string& note : result.found.run->notes) section.emplace_back(remark(note));
  }
  if (too_many) section.emplace_back(Paragraph{.text = "--json gives every row's command."});
  return section;
}

}  // namespace

Document placement_report(const Fit& fit, const Section& warnings, Units units) {
  const std::string method = fmt::format(
      "Longest is the context with every layer on a card, or where your own flags put it; "
      "--context chooses another. Each placement "
      "keeps {:g}% of each card free, and is the fastest that was tried, for a turn of {} prompt "
      "tokens and {} new ones. Rates are tokens a second at the start of the context, estimated.",
      100 * fit.margin, turn_prompt_tokens, turn_new_tokens);
  const FitResult& best = best_of(fit);
  Document document = placement_answer(fit, best, units);
  document.insert(
      document.end(),
      {warnings, {placement_table(fit, units), remark(method)}, commands_section(fit, best)});
  return document;
}

}  // namespace memprof::render
