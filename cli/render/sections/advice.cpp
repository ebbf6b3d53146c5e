// What to change first.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/advice.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

constexpr std::size_t changes_in_brief = 3;
/// Of a time, below which it is called the same.
constexpr double least_change = 1.05;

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
  for (const Series& series : view.series) {
    const auto found = std::ranges::find(series.runs, id, &Run::id);
    if (found != series.runs.end() && (*found)->workload) return view.title_at(series, **found);
  }
  return "";
}

std::string saving_words(const View& view, const Recommendation& advice) {
  const std::int64_t allocated = advice.saves.allocated_bytes.value_or(0);
  const std::int64_t reserved = advice.saves.reserved_bytes.value_or(0);
  const std::string saves = advice.rerun ? "saves " : "saves about ";
  if (reserved > 0 && reserved > 10 * allocated)
    return saves + view.size(reserved) + " of PyTorch's cache";
  if (allocated <= 0) return "";
  std::string text = saves + view.size(allocated);
  if (reserved > 2 * allocated) text += " and " + view.size(reserved - allocated) + " of the cache";
  if (const Bytes left = minus(needed_bytes(view.first.memory), allocated);
      left && view.first.training)
    text += fmt::format(
        " and then needs {}{}", view.size(*left),
        *left > view.first.device.capacity_bytes.value_or(*left) ? ", still too much" : "");
  return text;
}

/// From ratios of times, by their names.
std::vector<std::string> speed_words(std::initializer_list<std::pair<const char*, double>> ratios) {
  std::vector<std::string> words;
  for (const auto& [name, ratio] : ratios) {
    if (const double times = std::max(ratio, 1 / ratio); ratio > 0 && times >= least_change)
      words.push_back(fmt::format("{} {:.1f}x {}", name, times, ratio < 1 ? "faster" : "slower"));
  }
  if (words.empty()) words.emplace_back("same speed");
  return words;
}

std::string pace_words(const Run& baseline, double ratio) {
  // One that does not fit has no speed to compare with.
  if (baseline.status == Status::ok || !baseline.step) return speed_words({{"trains", ratio}})[0];
  return time_words(ratio * baseline.step->time.value_or(Timing{}).median_ms) + " a step";
}

std::string quality_words(const View& view, const Recommendation& advice) {
  if (advice.quality)
    return fmt::format("top token the same {} of the time (KL {})",
                       percent(advice.quality->top1_agreement),
                       format_figure(advice.quality->kl_divergence));
  if (view.first.training) return advice.lossy ? "can change what the model learns" : "";
  return advice.lossy ? "changes the output" : advice.rerun ? "same output" : "";
}

/// As ": saves 3.34 GiB, decode 1.5x faster, quality not measured".
std::string effects(const View& view, const Recommendation& advice) {
  std::vector<std::string> words = {saving_words(view, advice)};
  if (const auto& time = advice.time) {
    std::ranges::copy(speed_words({{"decode", time->decode}, {"first token", time->prefill}}),
                      std::back_inserter(words));
    if (const double fast = time->fast_host_decode.value_or(1);
        time->decode >= least_change && fast <= 1 / least_change)
      words[1] += fmt::format(" (with a fast CPU, {:.1f}x faster)", 1 / fast);
  }
  const Run* baseline = find_run(view, advice.baseline_run);
  if (const auto& ratio = advice.step_ratio) words.push_back(pace_words(*baseline, *ratio));
  // Whoever makes the change in Transformers gets that speed, and not ours.
  if (const auto other = advice.setting_speeds.find("transformers");
      advice.time && other != advice.setting_speeds.end() && baseline->workload &&
      !style_of(baseline->workload->options).is_server)
    words[1] += " with our kernels (" + other->second + ")";
  if (advice.pool_users > 0 && advice.pool_users != baseline->memory.pool_users)
    words.push_back("serves " + counted(advice.pool_users.value_or(0), "user"));
  words.push_back(quality_words(view, advice));
  if (advice.host_bytes)
    words.push_back("takes about " + view.size(*advice.host_bytes) + " more of the host's RAM");
  if (!advice.fits.value_or(true)) words.emplace_back("but still does not fit");
  std::erase(words, "");
  return words.empty() ? "" : ": " + joined(words);
}

/// How to make the change in the user's own stack.
void add_settings(const Recommendation& advice, Section& section) {
  const auto& settings = advice.settings;
  for (const auto& [library, lead] : {std::pair("pytorch", ""),
                                      {"cuda", ""},
                                      {"trainer", "With Trainer: "},
                                      {"deepspeed", "With DeepSpeed: "},
                                      {"diffusers", "With Diffusers: "}}) {
    if (settings.contains(library)) section.emplace_back(remark(lead + settings.at(library)));
  }
  const auto with_speed = [&](const char* library) {
    const auto speed = advice.setting_speeds.find(library);
    return settings.at(library) +
           (speed != advice.setting_speeds.end() ? " (" + speed->second + ")" : "");
  };
  if (!settings.contains("transformers") || !settings.contains("vllm")) return;
  std::string text = settings.at("transformers") == settings.at("vllm")
                         ? settings.at("vllm") + "."
                         : fmt::format("Transformers: {}. vLLM: {}.", with_speed("transformers"),
                                       with_speed("vllm"));
  if (advice.smallest_gpu) text += " Smallest card, estimated: " + *advice.smallest_gpu + ".";
  section.emplace_back(aside(text));
}

/// A brief report has the first few, and the last of them costs no quality if any change does not.
Section advice_list(const View& view, const std::string& title,
                    const std::vector<const Recommendation*>& advice, std::size_t brief) {
  Section section = {Paragraph{.text = title, .tone = Tone::strong, .aside = brief == 0}};
  const auto harmless = static_cast<std::size_t>(
      std::ranges::find(advice, false, &Recommendation::lossy) - advice.begin());
  const std::size_t last = harmless >= brief && harmless < advice.size() ? harmless : brief - 1;
  for (std::size_t i = 0; i < advice.size(); ++i) {
    const Recommendation& one = *advice[i];
    const std::string flags = one.flags.empty() ? "" : " (" + joined(one.flags, " ") + ")";
    section.emplace_back(
        Paragraph{.text = fmt::format("{}. {}{}{}.", i + 1, one.action, flags, effects(view, one)),
                  .aside = brief == 0 || (i + 1 >= brief && i != last)});
    add_settings(one, section);
    if (one.command && one.goal == Goal::fit) section.emplace_back(Command{*one.command});
  }
  return section;
}

std::string speed_source(const Recommendation& advice) {
  return advice.time ? "; speed " + name_of(advice.time->source) : "";
}

}  // namespace

std::optional<Figure> advice_figure(const View& view) {
  // The changes that are advised save memory on the card.
  if (lacks_only_ram(view.first)) return std::nullopt;
  for (const Goal goal : {Goal::fit, Goal::memory}) {
    const std::vector<const Recommendation*> advice = advice_of(view, goal);
    if (advice.empty()) continue;
    const Recommendation& first = *advice[0];
    if (!first.fits.value_or(true) &&
        std::ranges::none_of(advice, [](auto* one) { return one->fits.value_or(false); })) {
      const Run& run = *find_run(view, first.baseline_run);
      return Figure{.label = "To make it fit",
                    .value = run.device.ram_bytes && run.memory.headroom_bytes >= 0 ? "more RAM"
                             : run.device.ram_bytes ? "more RAM or a larger card"
                                                    : "a larger card",
                    .rest = run.placement ? ": no change that was tried makes it fit this machine"
                                          : ": no change that was tried makes it fit this one"};
    }
    const bool fits = find_run(view, first.baseline_run)->status == Status::ok;
    return Figure{.label = goal == Goal::fit ? "To make it fit"
                           : view.first.leak ? "To stop the leak"
                           : fits            ? "To need less"
                                             : "Try first",
                  .value = first.action,
                  .rest = effects(view, first) + (first.rerun ? "" : " (estimated)")};
  }
  return std::nullopt;
}

Section fit_advice_section(const View& view) {
  const std::vector<const Recommendation*> advice = advice_of(view, Goal::fit);
  if (advice.empty()) return {};
  const Recommendation& first = *advice[0];
  return advice_list(
      view,
      first.rerun ? fmt::format("To make {} fit, use one of these (each confirmed by {}{})",
                                subject(view, first.baseline_run),
                                is_by_rule(view.first) || fills_card(view.first) ? "the rules"
                                : view.first.placement                           ? "llama.cpp"
                                                                                 : "a run",
                                speed_source(first))
                  : "To make it fit, try this (ESTIMATED, not rerun)",
      advice, advice.size());
}

Section advice_section(const View& view) {
  const std::vector<const Recommendation*> advice = advice_of(view, Goal::memory);
  if (advice.empty()) return {};
  const Recommendation& first = *advice[0];
  // A program's own report is short, and its settings are what its user came for.
  if (!first.rerun) {
    return advice_list(view,
                       first.saves.allocated_bytes
                           ? "Change first (each alone; ESTIMATED, not rerun)"
                           : "What can save memory",
                       advice, advice.size());
  }
  return advice_list(view,
                     fmt::format("Change first (each tried alone on {}{})",
                                 subject(view, first.baseline_run), speed_source(first)),
                     advice, advice_of(view, Goal::fit).empty() ? changes_in_brief : 0);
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
