#include "cli/render/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "cli/render/summary.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

bool serves_users(const FitResult& result) {
  return runtime_of(result.workload.options).batch_noun == std::string_view("user");
}

std::string cards_of(const FitResult& result) {
  const std::int64_t count = result.workload.options.gpus();
  return (count > 1 ? fmt::format("{} x ", count) : "") + result.gpu;
}

std::string setup_of(const Fit& fit, const FitResult& result) {
  if (!result.file.empty()) return printable(result.file);
  return cards_of(result) + " in " + dtype_words(result.workload.dtype, fit.stored_as);
}

/// 0 where nothing fits.
std::int64_t found_value(const Fit& fit, const FitResult& result) {
  const auto answer = answer_of(result);
  return !answer ? 0 : fit.axis == Axis::batch ? answer->batch : answer->context;
}

const char* noun_of(const Fit& fit) {
  return fit.axis != Axis::batch ? "token" : serves_users(fit.results[0]) ? "user" : "sequence";
}

/// How many more the margin's bytes would hold: the answers of `run` are for the whole card.
std::optional<std::int64_t> more_without_margin(const Fit& fit, const FitResult& result) {
  const Found& found = result.found;
  if (!found.run || !found.too_large || !found.bytes_each || fit.margin == 0) return std::nullopt;
  const auto bytes = found.run->device.capacity_bytes.value_or(0) - result.capacity_bytes;
  return std::llround(static_cast<double>(bytes) / *found.bytes_each);
}

/// The columns are those of fit_table.
std::vector<Cell> fit_row(const Fit& fit, const FitResult& result, const Scale& scale) {
  const Workload& given = result.workload;
  std::vector<Cell> row = {{.text = cards_of(result)},
                           {.text = dtype_words(given.dtype, fit.stored_as)},
                           {.text = fit.axis == Axis::batch ? format_count(given.context)
                                                            : std::to_string(given.batch)}};
  const Found& found = result.found;
  if (!found.run) {
    row.push_back({.text = result.error ? "failed" : "none", .tone = Tone::bad});
    return row;
  }
  const Split split = found.run->memory.at_peak.value_or(Split{});
  const auto more = more_without_margin(fit, result);
  row.insert(row.end(),
             {{.text = std::to_string(found_value(fit, result)) + (found.confirmed ? "" : "+"),
               .tone = Tone::good},
              {.text = scale(split[Category::weights])},
              {.text = scale(found.run->memory.kv_pool_bytes.value_or(split[Category::kv_cache]))},
              {.text = runtime_of(given.options).has_pool ? std::to_string(cache_tokens(*found.run))
                       : more                             ? fmt::format("about {} more", *more)
                       : found.too_large || !found.confirmed ? "-"
                       : fit.axis == Axis::batch             ? "memprof's limit"
                                                             : "model's limit"}});
  return row;
}

Table fit_table(const Fit& fit, Units units) {
  const bool batch = fit.axis == Axis::batch;
  const char* sequences = serves_users(fit.results[0]) ? "users" : "batch";
  const Scale scale(std::ranges::max(fit.results, {}, &FitResult::capacity_bytes).capacity_bytes,
                    units);
  Table table{.columns = {{.title = "GPU", .align = Align::left},
                          {.title = "dtype", .align = Align::left},
                          {.title = batch ? "context" : sequences},
                          {.title = batch ? sequences : "context"},
                          {.title = "weights"},
                          {.title = "KV " + scale.unit},
                          {.title = runtime_of(fit.results[0].workload.options).has_pool
                                        ? "cache tokens"
                                        : "with no margin"}}};
  for (const FitResult& result : fit.results) table.rows.push_back(fit_row(fit, result, scale));
  return table;
}

Figure further_step(const FitResult& result, const std::vector<Part>& parts) {
  const Workload& given = result.workload;
  const bool cache = !parts.empty() && parts[0].hue == Hue::kv_cache;
  if (cache && given.options.kv_dtype == KvDtype::model && result.takes_narrow_cache)
    return {"For more", "an 8-bit KV cache", " (--kv-dtype fp8), which was not tried"};
  if (!cache && !is_quantized(given.dtype))
    return {"For more", "smaller weights", " (--dtype fp8 or int4), or more cards (--tp)"};
  return {"For more", "more cards", " (--tp), or larger ones"};
}

/// The verdict, and the figures of the set-up that holds most.
Document fit_answer(const Fit& fit, Units units) {
  const auto value = [&](const FitResult& result) { return found_value(fit, result); };
  const FitResult& best = *std::ranges::max_element(fit.results, {}, value);
  if (!best.found.run) {
    const bool failed = std::ranges::any_of(fit.results, [](auto& r) { return !!r.error; });
    return {{Paragraph{.text = failed ? "FAILED" : "NOTHING FITS", .tone = Tone::bad}},
            {Figures{further_step(best, {})}}};
  }
  const Run& run = *best.found.run;
  const auto fitting = std::ranges::count_if(fit.results, value);
  const bool several = fit.results.size() > 1;
  std::string verdict = fmt::format(
      "up to {} {}, on {}", counted(value(best), noun_of(fit)),
      fit.axis == Axis::batch ? "at context " + format_count(best.workload.context)
                              : fmt::format("of context at batch {}", best.workload.batch),
      setup_of(fit, best));
  verdict.insert(0, count_verdict(fitting, std::ssize(fit.results)).text + ": ");
  Figures figures = {{"Memory", format_size(need_of(run).value_or(0), units),
                      fmt::format("{}: {}", several ? " there" : "", shares_text(run))}};
  if (const std::int64_t more = more_without_margin(fit, best).value_or(0); more > 0) {
    figures.push_back({"Margin",
                       fmt::format("about {} more {}{}", more, noun_of(fit), more > 1 ? "s" : ""),
                       fmt::format(" would fit without the {:g}% margin", 100 * fit.margin)});
  }
  if (best.found.too_large) {
    figures.push_back(further_step(best, tensor_parts(run)));
  } else if (best.found.confirmed && fit.axis == Axis::context) {
    figures.push_back({"Limit", "the model's own",
                       fmt::format(": the card has {} to spare",
                                   format_size(run.memory.headroom_bytes.value_or(0), units))});
  }
  return {{Paragraph{.text = verdict, .tone = Tone::good}}, {figures}};
}

Section fit_stacks(const Fit& fit, Units units) {
  constexpr std::size_t most_bars = 12;
  StackedBars stacks{.units = units};
  for (const FitResult& result : fit.results) {
    if (!result.found.run) continue;
    stacks.bars.push_back(
        bar_of(setup_of(fit, result) + ", " + counted(found_value(fit, result), noun_of(fit)),
               *result.found.run, units));
  }
  return stacks.bars.empty() || stacks.bars.size() > most_bars ? Section{} : Section{stacks};
}

Section warnings_of(const Fit& fit) {
  std::map<std::string, std::vector<std::string>> places;
  for (const FitResult& result : fit.results) {
    std::vector<std::string> texts;
    for (const Finding& finding :
         result.found.run ? result.found.run->findings : std::vector<Finding>()) {
      // One remark under the table says that for every degree.
      if (has_code(finding, "one_gpu_of_several")) continue;
      texts.push_back((has_code(finding, "too_close") ? "Too close to call. " : "") + finding.text);
    }
    if (const auto& error = result.error) texts.push_back("A run failed: " + *error);
    if (!result.error && !result.found.confirmed) {
      texts.push_back(
          fmt::format("The value marked + fits, but {} runs did not show that it is the largest.",
                      most_search_runs));
    }
    for (const std::string& text : texts) {
      places[text].push_back(setup_of(fit, result));
    }
  }
  Section section;
  for (const auto& [text, where] : places) {
    section.emplace_back(Paragraph{
        .text =
            fmt::format("WARNING{}: {}",
                        where.size() == fit.results.size() ? "" : " (" + joined(where) + ")", text),
        .tone = Tone::warning});
  }
  return section;
}

Section pool_section(const Fit& fit, const Table& table) {
  std::string method = fit.installed ? fmt::format("Your own {} gave each pool",
                                                   runtime_of(fit.results[0].workload.options).name)
                                     : "Each pool is by rule";
  if (fit.margin > 0) method += fmt::format(", on a card made {:g}% smaller", 100 * fit.margin);
  Section section = {table,
                     remark(method + ", and is one GPU's. Every user holds the full context.")};
  // Over the whole catalogue they would bury the table.
  constexpr std::ptrdiff_t most_refusals = 4;
  const auto refused = [](const FitResult& r) { return r.refusal.has_value(); };
  if (std::ranges::count_if(fit.results, refused) > most_refusals) {
    section.emplace_back(remark("--json, or fewer cards, gives the reason for each none."));
    return section;
  }
  for (const FitResult& r : fit.results) {
    if (r.refusal) {
      section.emplace_back(remark(fmt::format("{}: {}.", setup_of(fit, r), *r.refusal)));
    }
  }
  return section;
}

std::string search_method(const Fit& fit) {
  std::string method = fit.margin > 0 ? fmt::format(
                                            "Each answer ran with {:g}% of the card kept free "
                                            "(--margin), which `run` does not do.",
                                            100 * fit.margin)
                                      : "Each answer ran on the whole card.";
  if (serves_users(fit.results[0])) method += " Every user holds the full context.";
  if (std::ranges::any_of(fit.results,
                          [](const FitResult& r) { return r.workload.options.gpus() > 1; }))
    method += " Sizes are those of each GPU, with its buffers for NCCL.";
  return method;
}

}  // namespace

Document fit_report(const Fit& fit, Units units) {
  if (fit.results.empty()) return {notes_section(fit.notes)};
  const Workload& given = fit.results[0].workload;
  const char* question = fit.seeks_placement            ? "The fastest placement"
                         : fit.axis == Axis::context    ? "The longest context"
                         : serves_users(fit.results[0]) ? "The most concurrent users"
                                                        : "The largest batch";
  Document document =
      fit.all_layers ? placement_report(fit, warnings_of(fit), units) : fit_answer(fit, units);
  document.insert(document.begin(),
                  {Paragraph{.text = fmt::format("{} for {} in {}, on VIRTUAL GPUs", question,
                                                 fit.model, runtime_name(given.options)),
                             .tone = Tone::strong}});
  std::vector<std::string> assumed = assumptions_of(given.options);
  if (fit.all_layers) {
    // Each command has its own settings.
    assumed.resize(1);
  } else {
    const Table table = fit_table(fit, units);
    document.insert(document.end(), {warnings_of(fit), fit_stacks(fit, units),
                                     runtime_of(given.options).has_pool
                                         ? pool_section(fit, table)
                                         : Section{table, remark(search_method(fit))}});
    assumed.push_back(counted(given.new_tokens, "new token"));
  }
  document.push_back(notes_section(fit.notes));
  document.back().emplace_back(Paragraph{.text = "Assumes " + joined(assumed) + "."});
  return document;
}

}  // namespace memprof::render
