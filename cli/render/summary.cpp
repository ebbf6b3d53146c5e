#include "cli/render/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/runtimes/options.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/findings.hpp"

namespace memprof::render {
namespace {

struct Entrant {
  const Run* run;
  /// Its file, model, device, dtype, workload, runtime and options.
  std::array<std::string, 7> traits;
  /// Those that tell it from the others.
  std::string name;
};

std::vector<Entrant> entrants_of(std::span<const NamedView> views) {
  std::vector<Entrant> all;
  for (const auto& [file, view] : views) {
    for (const Series* series : view.focused()) {
      const Run& run = *series->focus;
      const auto& workload = run.workload;
      all.push_back({.run = &run,
                     .traits = {file, view.profile.model.value_or(ModelInfo{}).name,
                                run.device.gpu.value_or(run.device.name), series->title,
                                view.focus_name, workload ? runtime_name(workload->options) : "",
                                workload ? joined(unusual_options(workload->options)) : ""}});
    }
  }
  return all;
}

/// Names each by what differs, and returns what they share.
std::string tell_apart(std::vector<Entrant>& all) {
  std::vector<std::string> shared;
  for (std::size_t i = 0; i < all[0].traits.size(); ++i) {
    const std::string first = all[0].traits[i];
    if (std::ranges::all_of(all, [&](const Entrant& one) { return one.traits[i] == first; })) {
      if (i > 0 && i + 1 < all[0].traits.size() && !first.empty()) shared.push_back(first);
      continue;
    }
    for (Entrant& one : all)
      one.name += (one.name.empty() || one.traits[i].empty() ? "" : ", ") + one.traits[i];
  }
  for (Entrant& one : all) one.name = one.name.empty() ? one.traits[1] : one.name;
  return joined(shared);
}

bool is_flagged(const Run& run) {
  return verdict_of(run) != Verdict::too_close &&
         (!run.findings.empty() || !run.unanswered_reads.empty());
}

Cell verdict_cell(const Run& run) {
  Cell cell = verdict_words(run);
  if (verdict_of(run) == Verdict::too_close) {
    cell.text = "TOO CLOSE";
  } else if (is_flagged(run)) {
    cell.text += " (!)";
  }
  return cell;
}

std::vector<Cell> summary_row(const Entrant& one, const Scale& scale) {
  const Run& run = *one.run;
  const Memory& m = run.memory;
  const auto size = [&](std::optional<std::int64_t> bytes, const char* before = "") {
    return Cell{.text = bytes ? before + scale(*bytes) : "-"};
  };
  const auto part = [&](Category category) {
    return m.at_peak ? size((*m.at_peak)[category]) : size({});
  };
  return {{.text = "  " + one.name},
          verdict_cell(run),
          size(need_of(run), is_cut_short(run) ? ">" : ""),
          size(is_cut_short(run) ? std::nullopt : m.headroom_bytes),
          part(Category::weights),
          part(Category::kv_cache),
          {.text = decode_rate(run).value_or("-")}};
}

}  // namespace

Paragraph count_verdict(std::int64_t fitting, std::int64_t all) {
  if (fitting == 0) return {.text = "NOTHING FITS", .tone = Tone::bad};
  return {.text = all == 1 ? "FITS"
                  : fitting == all
                      ? fmt::format("ALL {} FIT", all)
                      : fmt::format("{} OF {} FIT{}", fitting, all, fitting == 1 ? "S" : ""),
          .tone = Tone::good};
}

Document summary_of(std::span<const NamedView> views) {
  std::vector<Entrant> all = entrants_of(views);
  if (all.empty()) return {};
  const Units units = views[0].view.units;
  const std::string shared = tell_apart(all);
  const auto count = [&](auto holds) {
    return std::ranges::count_if(all, [&](const Entrant& one) { return holds(*one.run); });
  };
  const auto is_close = [](const Run& run) { return verdict_of(run) == Verdict::too_close; };
  const auto fitting =
      count([&](const Run& run) { return run.status == Status::ok && !is_close(run); });
  Paragraph verdict = count_verdict(fitting, std::ssize(all));
  if (const auto close = count(is_close); close > 0) {
    verdict.text = (fitting > 0 ? verdict.text + ", and " : "") +
                   fmt::format("{} {} TOO CLOSE TO CALL", close, close > 1 ? "ARE" : "IS");
    if (fitting == 0) verdict.tone = Tone::warning;
  }
  const auto virtuals =
      count([](const Run& r) { return r.device.kind == DeviceKind::virtual_gpu; });
  const auto timed = count([](const Run& run) { return decode_rate(run).has_value(); });

  std::int64_t largest = 0;
  for (const Entrant& one : all) largest = std::max(largest, need_of(*one.run).value_or(0));
  const Scale scale(largest, units);
  Table table{.columns = {{.title = "Sizes in " + scale.unit, .align = Align::left},
                          {.title = "verdict", .align = Align::left},
                          {.title = "needs"},
                          {.title = "spare"},
                          {.title = "weights"},
                          {.title = "KV cache"}}};
  if (timed > 0) table.columns.push_back({.title = "tok/s"});
  StackedBars stacks{.units = units};
  for (const Entrant& one : all) {
    table.rows.push_back(summary_row(one, scale));
    if (one.run->memory.at_peak) stacks.bars.push_back(bar_of(one.name, *one.run, units));
  }

  std::vector<std::string> legend = {};
  if (timed > 0 && virtuals > 0) legend.emplace_back("Speed on a virtual GPU is estimated.");
  if (count(is_flagged) > 0) legend.emplace_back("(!) has a warning below.");
  const std::string title = (shared.empty() ? "Side by side" : shared) +
                            (virtuals == std::ssize(all) ? ", on VIRTUAL GPUs"
                             : virtuals > 0              ? ", partly on VIRTUAL GPUs"
                                                         : "");
  Section rows = {table};
  if (!legend.empty()) rows.emplace_back(remark(joined(legend, " ")));
  return {{Paragraph{.text = title, .tone = Tone::strong}},
          {verdict},
          rows,
          stacks.bars.empty() ? Section{} : Section{stacks}};
}

}  // namespace memprof::render
