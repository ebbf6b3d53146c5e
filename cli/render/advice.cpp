// What to change first.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/advice.hpp"
#include "cli/render/sections.hpp"
#include "profile/names.hpp"

namespace memprof::render {
namespace {

const Run* find_run(const View& view, const std::string& id) {
  for (const Series& series : view.series) {
    const auto found = std::ranges::find(series.runs, id, &Run::id);
    if (found != series.runs.end()) return *found;
  }
  return nullptr;
}

std::vector<const Recommendation*> advice_of(const View& view, Goal goal) {
  std::vector<const Recommendation*> advice;
  for (const Recommendation& one : view.profile.recommendations) {
    if (one.goal == goal && find_run(view, one.baseline_run) != nullptr) advice.push_back(&one);
  }
  return advice;
}

std::string subject(const View& view, const std::string& id) {
  const Run* run = find_run(view, id);
  if (run == nullptr || !run->workload) return "";
  return fmt::format("{} at {}", name_of(run->workload->dtype), view.workload_name(*run->workload));
}

std::string time_text(const std::optional<TimeRatio>& time) {
  if (!time) return "-";
  const auto same = [](double ratio) { return std::abs(ratio - 1) < 0.005; };
  if (same(time->prefill) && same(time->decode)) return "same";
  return fmt::format("{:.2f}/{:.2f}", time->prefill, time->decode);
}

std::string quality_text(const Recommendation& advice) {
  if (advice.quality) return "KL " + format_figure(advice.quality->kl_divergence);
  return advice.lossy ? "not measured" : "unchanged";
}

void add_settings(const std::vector<const Recommendation*>& advice, Section& section) {
  for (std::size_t i = 0; i < advice.size(); ++i) {
    const auto& settings = advice[i]->settings;
    const auto transformers = settings.find("transformers");
    const auto vllm = settings.find("vllm");
    for (const char* only : {"pytorch", "trainer"}) {
      if (settings.contains(only))
        section.emplace_back(remark(fmt::format("{}: {}", i + 1, settings.at(only))));
    }
    if (transformers == settings.end() || vllm == settings.end()) continue;
    const auto with_speed = [&](const auto& setting) {
      const auto& speeds = advice[i]->setting_speeds;
      const auto speed = speeds.find(setting->first);
      return setting->second + (speed != speeds.end() ? " (" + speed->second + ")" : "");
    };
    section.emplace_back(remark(transformers->second == vllm->second
                                    ? fmt::format("{}: {}", i + 1, vllm->second)
                                    : fmt::format("{}: Transformers: {}. vLLM: {}.", i + 1,
                                                  with_speed(transformers), with_speed(vllm))));
  }
}

std::string need_after(const View& view, const Recommendation& advice) {
  const Bytes needed = minus(needed_bytes(view.first.memory), advice.saves.allocated_bytes);
  return needed ? view.size(*needed) : "-";
}

Section training_section(const View& view, const std::vector<const Recommendation*>& advice) {
  const bool has_figures = advice[0]->saves.allocated_bytes.has_value();
  Table table{.columns = {{.title = has_figures ? "Change first (ESTIMATED, not rerun)"
                                                : "What can save memory",
                           .align = Align::left}}};
  if (has_figures)
    table.columns.insert(table.columns.end(), {{.title = "saves about"}, {.title = "then needs"}});
  std::vector<std::string> lossy;
  for (const Recommendation* one : advice) {
    table.rows.push_back({{.text = fmt::format("  {} {}", table.rows.size() + 1, one->action)}});
    if (one->lossy) lossy.push_back(std::to_string(table.rows.size()));
    if (const auto& saved = one->saves.allocated_bytes) {
      table.rows.back().push_back({.text = view.size(*saved)});
      table.rows.back().push_back({.text = need_after(view, *one)});
    }
  }
  Section section = {
      table, remark(fmt::format(
                 "{}{}Trainer's settings:", has_figures ? "Each alone. " : "",
                 lossy.empty() ? "" : joined(lossy) + " can change what the model learns. "))};
  add_settings(advice, section);
  return section;
}

Section estimated_section(const View& view, const std::vector<const Recommendation*>& advice) {
  Table table{.columns = {{.title = "Change first (ESTIMATED, not rerun)", .align = Align::left},
                          {.title = "saves about"}}};
  for (const Recommendation* one : advice) {
    const std::int64_t allocated = one->saves.allocated_bytes.value_or(0);
    const std::int64_t reserved = one->saves.reserved_bytes.value_or(0);
    table.rows.push_back({{.text = fmt::format("  {} {}", table.rows.size() + 1, one->action)},
                          {.text = reserved > allocated ? view.size(reserved) + " reserved"
                                                        : view.size(allocated)}});
  }
  Section section = {table};
  add_settings(advice, section);
  return section;
}

}  // namespace

Section fit_advice_section(const View& view) {
  const std::vector<const Recommendation*> advice = advice_of(view, Goal::fit);
  if (advice.empty()) {
    const std::vector<const Recommendation*> others = advice_of(view, Goal::memory);
    if (others.empty() || !others[0]->rerun ||
        std::ranges::any_of(others, [](auto* one) { return one->fits.value_or(false); }))
      return {};
    return {
        Paragraph{.text = "No change that was tried makes it fit this device.", .tone = Tone::bad}};
  }
  if (const auto& settings = advice[0]->settings; settings.contains("trainer")) {
    return {Paragraph{.text = fmt::format("To make it fit, try {} (ESTIMATED to need {}):",
                                          advice[0]->action, need_after(view, *advice[0])),
                      .tone = Tone::strong},
            remark(settings.at("trainer"))};
  }
  Section section = {
      Paragraph{.text = fmt::format("To make {} fit, use one of these (each confirmed by a run):",
                                    subject(view, advice[0]->baseline_run)),
                .tone = Tone::strong}};
  for (const Recommendation* one : advice) {
    std::string text = fmt::format("{} {}: {}; quality {}", section.size(), joined(one->flags, " "),
                                   one->action, quality_text(*one));
    section.emplace_back(remark(text + "."));
  }
  add_settings(advice, section);
  return section;
}

Section advice_section(const View& view) {
  const std::vector<const Recommendation*> advice = advice_of(view, Goal::memory);
  if (advice.empty()) return {};
  if (view.first.training) return training_section(view, advice);
  if (!advice[0]->rerun) return estimated_section(view, advice);
  std::int64_t largest = 0;
  bool measured = false;
  for (const Recommendation* one : advice) {
    largest = std::max(
        {largest, one->saves.allocated_bytes.value_or(0), one->saves.reserved_bytes.value_or(0)});
    measured = measured || (one->time && one->time->source == TimeSource::measured);
  }
  const Scale scale(largest, view.units);
  const auto saved = [&](std::optional<std::int64_t> bytes) -> Cell {
    if (!bytes) return {.text = "-"};
    return {.text = *bytes < 0 && scale(-*bytes).starts_with('<') ? scale(0) : scale(*bytes)};
  };
  Table table{.columns = {{.title = "Change first", .align = Align::left},
                          {.title = "alloc."},
                          {.title = "reserv."},
                          {.title = "time"},
                          {.title = "quality", .align = Align::left},
                          {.title = "fits", .align = Align::left}}};
  for (const Recommendation* one : advice) {
    table.rows.push_back(
        {{.text = fmt::format("  {} {}", table.rows.size() + 1, joined(one->flags, " "))},
         saved(one->saves.allocated_bytes),
         saved(one->saves.reserved_bytes),
         {.text = time_text(one->time)},
         {.text = quality_text(*one)},
         {.text = one->smallest_gpu.value_or("-")}});
  }
  Section section = {
      table,
      remark(fmt::format(
          "{} saved, allocated and reserved, by a rerun of {} with each change alone. Time: "
          "prefill/decode "
          "as a multiple of the present, {}. Fits: an estimate of the smallest catalogue GPU.",
          scale.unit, subject(view, advice[0]->baseline_run),
          measured ? "measured" : "estimated"))};
  std::vector<std::string> short_of_it;
  for (std::size_t i = 0; i < advice.size(); ++i) {
    if (!advice[i]->fits.value_or(true)) short_of_it.push_back(std::to_string(i + 1));
  }
  if (!short_of_it.empty())
    section.emplace_back(
        remark("Still out of memory on this device: " + joined(short_of_it) + "."));
  add_settings(advice, section);
  return section;
}

Section speed_advice_section(const View& view) {
  Section section;
  for (const SpeedAdvice& advice : view.profile.speed_advice) {
    if (find_run(view, advice.run) == nullptr) continue;
    if (section.empty()) {
      const std::string run = subject(view, advice.run);
      section.emplace_back(
          Paragraph{.text = fmt::format("For speed{}{} (from the verdict, not tried)",
                                        run.empty() ? "" : ", ", run),
                    .tone = Tone::strong});
    }
    std::string text = advice.phase + ": " + advice.action;
    if (advice.time_ratio > 0)
      text += fmt::format(" Estimated: {:.1f}x the tokens a second.",
                          1 / advice.time_ratio.value_or(1));
    section.emplace_back(remark(text));
  }
  return section;
}

}  // namespace memprof::render
