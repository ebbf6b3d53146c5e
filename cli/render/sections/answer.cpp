// What a report opens with: whether it fits, and the few figures that most readers came for.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/trend.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "hardware/catalogue.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/findings.hpp"

namespace memprof::render {
namespace {

std::string shortfall(const View& view, const Run& run) {
  if (lacks_only_ram(run)) return ", in the host's RAM";
  const auto& headroom = run.memory.headroom_bytes;
  if (!run.out_of_memory || !run.out_of_memory->rerun_uncapped || !headroom) return "";
  if (*headroom < 0) {
    const std::string size = view.size(-*headroom);
    if (verdict_of(run) == Verdict::too_close) return ", " + size + " short";
    return (find_finding(run, "growing_arena") != nullptr ? ", by up to " : ", by at least ") +
           size;
  }
  return ", through fragmentation";
}

/// What a verdict holds for, as ", in Transformers 5.27".
std::string runtime_words(const View& view, const Run& run) {
  if (const auto& workload = run.workload) {
    const RunnerOptions& options = workload->options;
    const std::int64_t gpus = options.gpus();
    return ", in " + runtime_name(options) + (gpus > 1 ? fmt::format(" on {} GPUs", gpus) : "") +
           (gpus > gpus_in_a_machine ? fmt::format(" in {} machines", machines_for(gpus)) : "") +
           (gpus > options.tp || options.ep ? " (" + layout_name(options) + ")" : "");
  }
  std::vector<std::string> parts;
  for (const RuntimeModule& runtime : runtimes()) {
    if (run.engine && run.engine->name == runtime.keys[0])
      parts.push_back(runtime.name + (" " + run.engine->version));
  }
  if (const auto& version = view.profile.environment.libtorch)
    parts.push_back("PyTorch " + *version);
  return parts.empty() ? "" : ", in " + joined(parts, " on ");
}

Paragraph search_answer(const SearchResult& search) {
  const auto& [name, value, too_large, tried, same_peak_at] = search;
  if (value && same_peak_at) {
    return {.text = fmt::format(
                "NO LIMIT FOUND: the peak stopped growing at {0}={1}, and is the same at {0}={2} "
                "({3}). Does the program use a larger value, and have enough data for it?",
                name, *value, *same_peak_at, counted(std::ssize(tried), "run")),
            .tone = Tone::warning};
  }
  if (!value)
    return {.text = fmt::format("NOTHING FITS: not even {}={}.", name, too_large.value_or(0)),
            .tone = Tone::bad};
  std::string text = fmt::format("LARGEST THAT FITS: {}={}", name, *value);
  if (!too_large) {
    text += ", the end of the range";
  } else {
    text += fmt::format("{}; {} does not", *too_large > *value + 1 ? " or more" : "", *too_large);
  }
  return {.text = fmt::format("{} ({}).", text, counted(std::ssize(tried), "run")),
          .tone = Tone::good};
}

void add_failure(const View& view, const Series& series, const std::string& where,
                 Section& section) {
  const Run& run = *series.focus;
  const Cell verdict = verdict_words(run);
  section.emplace_back(
      Paragraph{.text = fmt::format("{}: {}{}{}", verdict.text, where, shortfall(view, run),
                                    runtime_words(view, run)),
                .tone = verdict.tone});
  std::string text = run.error.value_or("out of memory") + ".";
  if (const auto& headroom = run.memory.headroom_bytes; headroom && lacks_only_ram(run))
    text += fmt::format(" The card has {} spare.", view.size(*headroom));
  if (const auto& failure = run.out_of_memory) {
    text =
        fmt::format("Out of memory{}{}, on a request of {}.", failure->phase.empty() ? "" : " in ",
                    failure->phase, view.size(failure->request_bytes));
    if (failure->rerun_uncapped && failure->cause == Shortage::fragmentation) {
      text += fmt::format(" Its tensors would leave {} spare.",
                          view.size(run.memory.headroom_bytes.value_or(0)));
      if (view.profile.recommendations.empty() && run.workload &&
          run.workload->options.allocator != Allocator::expandable) {
        text += " Try --allocator expandable.";
      }
    }
    if (!run.memory.peak_bytes && run.workload)
      text += " No split: " + why_missing(run, "peak_bytes") + ".";
  }
  const Run* largest = nullptr;
  for (const Run* other : series.runs) {
    if (other->status == Status::ok && (largest == nullptr || demand(other) > demand(largest)))
      largest = other;
  }
  if (largest != nullptr && largest->workload)
    text += " It fits at " + view.workload_name(*largest->workload) + ".";
  section.emplace_back(remark(text));
}

std::optional<Figure> need_figure(const View& view) {
  std::optional<Figure> figure;
  const bool is_pool = view.first.status == Status::ok && view.first.memory.kv_pool_bytes;
  for (const Series* series : view.focused()) {
    const auto need = need_of(*series->focus);
    if (!need) continue;
    const std::string size = (is_cut_short(*series->focus) ? "over " : "") + view.size(*need);
    const std::string where = view.series.size() > 1 ? " in " + series->title : "";
    if (figure) {
      figure->rest += fmt::format("; {}{}", size, where);
    } else {
      figure = {.label = is_pool ? "Takes" : "Needs", .value = size, .rest = where};
    }
  }
  if (figure && is_pool) figure->rest += ", since the KV cache fills what it may of the card";
  if (figure && is_cut_short(view.first) && view.profile.producer == Producer::exec)
    figure->rest += ", which is only what it had reached";
  return figure;
}

std::optional<Figure> largest_figure(const View& view) {
  for (const Series* series : view.focused()) {
    const Run& run = *series->focus;
    const std::vector<Part> parts = all_parts(run);
    if (parts.empty() || parts[0].bytes == 0) continue;
    const std::string others = shares_text(run, 1);
    return Figure{
        .label = "Largest part",
        .value = parts[0].name,
        .rest = fmt::format(", {}{}{}", percent(share_of(parts[0].bytes, need_of(run).value_or(0))),
                            view.series.size() > 1 ? " in " + series->title : "",
                            others.empty() ? "" : "; then " + others)};
  }
  return std::nullopt;
}

std::optional<Figure> ram_figure(const View& view) {
  const std::vector<const Series*> shown = view.focused();
  if (shown.empty()) return std::nullopt;
  const Run& run = *shown[0]->focus;
  if (run.placement) return host_figure(run, view.units);
  const Memory& m = run.memory;
  if (!m.host_peak_bytes) return std::nullopt;
  Figure figure{
      .label = "On the host",
      .value = (is_cut_short(run) ? "over " : "") + view.size(*m.host_peak_bytes) + " of RAM"};
  if (view.profile.runs.size() > 1) figure.rest = " in all";
  if (const std::int64_t pinned = m.host_pinned_bytes.value_or(0); pinned >= mib)
    figure.rest += fmt::format(", {} of it pinned", view.size(pinned));
  if (const std::int64_t spare = spare_ram(run).value_or(0); spare < 0) {
    figure.rest += fmt::format("; {} more than the machine has for it", view.size(-spare));
  } else if (spare > 0 && !is_cut_short(run)) {
    figure.rest += fmt::format("; {} spare", view.size(spare));
  }
  return figure;
}

}  // namespace

Cell verdict_words(const Run& run) {
  if (run.status == Status::failed) return {.text = "FAILED", .tone = Tone::bad};
  if (verdict_of(run) == Verdict::too_close)
    return {.text = "TOO CLOSE TO CALL", .tone = Tone::warning};
  if (run.status == Status::ok && leak_of(run))
    return {.text = "LEAKS, AND FITS ONLY SO FAR", .tone = Tone::bad};
  if (run.status == Status::ok && run.placement && uses_host(*run.placement))
    return {.text = "FITS WITH THE CPU'S HELP", .tone = Tone::warning};
  if (run.status == Status::ok) return {.text = "FITS", .tone = Tone::good};
  return {.text = "DOES NOT FIT", .tone = Tone::bad};
}

Section verdict_section(const View& view) {
  Section section;
  if (view.profile.search) section.emplace_back(search_answer(*view.profile.search));
  for (const Series* series : view.focused()) {
    const Run& run = *series->focus;
    const std::string where = view.title_at(*series, run);
    if (run.status == Status::out_of_memory) {
      add_failure(view, *series, where, section);
    } else if (run.status == Status::failed) {
      section.emplace_back(Paragraph{.text = "FAILED: " + where, .tone = Tone::bad});
    } else if (!run.memory.peak_bytes && !run.memory.peak_reserved_bytes) {
      section.emplace_back(Paragraph{.text = "NOTHING WAS MEASURED: " + where, .tone = Tone::bad});
    } else if (view.profile.producer != Producer::imported) {
      const Cell verdict = verdict_words(run);
      std::string text = verdict.text + ": " + where;
      if (const auto& headroom = run.memory.headroom_bytes; headroom && run.device.capacity_bytes) {
        const bool names_card = !run.placement && run.device.ram_bytes;
        text += fmt::format(", with {} spare{} ({})", view.size(*headroom),
                            names_card ? " on the card" : "",
                            run.placement && run.placement->cards.size() > 1
                                ? "on the fullest card"
                                : percent(share_of(*headroom, *run.device.capacity_bytes)));
      }
      section.emplace_back(
          Paragraph{.text = text + runtime_words(view, run), .tone = verdict.tone});
    }
    if (const Finding* doubt = find_finding(run, "too_close"))
      section.emplace_back(remark(doubt->text));
    const Memory& m = run.memory;
    const auto context = run.workload ? run.workload->context : m.pool_context;
    if (!context || run.status != Status::ok) continue;
    // A server's ranks share their tokens.
    if (!run.workload && series != view.focused().back()) continue;
    const std::int64_t held = m.kv_pool_tokens.value_or(0) / std::max<std::int64_t>(1, *context);
    if (m.kv_pool_bytes) {
      section.emplace_back(remark(fmt::format(
          "{} KV pool of {} holds {} tokens, which is {} at {}.",
          m.pool_users > held ? "Each replica's" : "Its", view.size(*m.kv_pool_bytes),
          m.kv_pool_tokens.value_or(0), counted(held, "user"),
          run.workload ? "this context" : fmt::format("its limit of {} each", *context))));
    }
    if (m.pool_users && m.pool_users != held)
      section.emplace_back(remark("It serves " + counted(*m.pool_users, "user") + " at once."));
  }
  if (const auto& others = view.first.memory.other_processes_bytes)
    section.emplace_back(remark(
        fmt::format("The program's other processes held {} of this card.", view.size(*others))));
  const Device& device = view.first.device;
  if (const auto note = resized_note(device.gpu.value_or(""), device.capacity_bytes.value_or(0)))
    section.emplace_back(remark(*note));
  return section;
}

Section figures_section(const View& view) {
  Figures figures;
  for (const auto figure_of : {need_figure, largest_figure, ram_figure, speed_figure, step_figure,
                               whole_run_figure, advice_figure}) {
    if (const auto figure = figure_of(view)) figures.push_back(*figure);
  }
  return figures.empty() ? Section{} : Section{figures};
}

Section bars_section(const View& view) {
  StackedBars stacks{.units = view.units};
  for (const Series* series : view.focused()) {
    if (series->focus->memory.at_peak)
      stacks.bars.push_back(bar_of(series->title, *series->focus, view.units));
  }
  return stacks.bars.empty() ? Section{} : Section{stacks};
}

}  // namespace memprof::render
