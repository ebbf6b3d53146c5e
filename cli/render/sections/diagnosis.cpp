// For a program that memprof cannot rerun: why it ran out of memory, and why its memory grows.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/trend.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/roles.hpp"

namespace memprof::render {
namespace {

constexpr std::size_t tensors_shown = 5;

std::string try_expandable(const View& view) {
  return view.first.memory.expandable_segments.value_or(false)
             ? ""
             : " Try PYTORCH_ALLOC_CONF=expandable_segments:True.";
}

std::string shortage_text(const View& view, const OutOfMemory& failure) {
  const bool fragmented = failure.cause == Shortage::fragmentation;
  if (const auto& leak = view.first.leak)
    return leak->has_phases ? "Cause: the leak." : "Cause: what that loop keeps.";
  std::string text = fragmented ? "Cause: fragmentation." : "Cause: demand.";
  const bool limited = find_finding(view.first, "memory_fraction") != nullptr;
  if (limited) text.insert(text.size() - 1, ", under the program's memory fraction");
  if (is_plain_cuda(view.profile) && failure.device_free_bytes) {
    return fmt::format("{} {} was free on the device. An arena's free room serves only that arena.",
                       text, view.size(*failure.device_free_bytes));
  }
  if (failure.cached_free_bytes && failure.device_free_bytes) {
    const auto& largest = failure.largest_free_block_bytes;
    text += fmt::format(" {} was free {}, and {} in the allocator's cache{}.",
                        view.size(*failure.device_free_bytes),
                        limited && !was_limited(failure) ? "under the fraction" : "on the device",
                        view.size(*failure.cached_free_bytes),
                        largest ? ", in pieces of " + view.size(*largest) + " at most" : "");
  }
  return text + (fragmented ? " That would be enough in one piece." + try_expandable(view)
                 : limited  ? " Raise the fraction, or ask for less."
                 : failure.cached_free_bytes.value_or(0) + failure.device_free_bytes.value_or(0) >=
                         failure.request_bytes
                     ? " In one piece that would hold this request, but little more, and the "
                       "program was still growing."
                     : " The request is more than all that was free.");
}

std::string rate_text(const View& view, const Growth& growth) {
  return growth_text(growth, view.first.device, view.units);
}

std::string suspect_text(const View& view, const Run& run) {
  if (run.stacks) return " It should be among the lines that hold the peak.";
  const auto suspect = std::ranges::find_if(run.survivors, [](const TensorGroup& group) {
    return group.category != Category::kv_cache && group.category != Category::workspace;
  });
  if (suspect == run.survivors.end()) return "";
  std::string place = "in " + suspect->module;
  if (suspect->module.empty() &&
      (view.profile.producer != Producer::exec || is_plain_cuda(view.profile))) {
    place = "outside every Region";
  } else if (suspect->module.empty()) {
    place = suspect->category == Category::activations ? "inside the model's calls"
                                                       : "between the model's calls";
  }
  return fmt::format(
      " The likely source is {}, where {} tensors ({}) from the middle of the run were never "
      "freed.",
      place, suspect->tensors, view.size(suspect->bytes));
}

}  // namespace

Section leak_section(const View& view) {
  const Run& run = view.first;
  const std::optional<Growth> growth = leak_of(run);
  if (!growth) return {};
  if (!run.leak || !run.stacks) {
    return {Paragraph{.text = fmt::format("LEAK: what is left between phases keeps rising, {}.{}",
                                          rate_text(view, *growth), suspect_text(view, run)),
                      .tone = Tone::bad}};
  }
  return {Paragraph{.text = leak_text(run, view.units), .tone = Tone::bad},
          lines_of(*run.stacks, run.stacks->leaking, view.units)};
}

std::string leak_text(const Run& run, Units units) {
  const Leak leak = run.leak.value_or(Leak{});
  std::string text = fmt::format("LEAK: each step keeps {} more, {} after {}.",
                                 format_size(leak.bytes_per_step, units),
                                 format_size(leak.bytes, units), counted(leak.steps, "step"));
  if (!leak.has_phases)
    text +=
        " No phase marks a step, so that is each round of this loop; if it only loads or runs a "
        "model's layers, it is no leak.";
  if (is_cut_short(run)) return text + " It filled the card.";
  const auto& headroom = run.memory.headroom_bytes;
  if (!headroom || leak.bytes_per_step <= 0) return text;
  return text +
         fmt::format(" {} full near step {}.",
                     run.device.kind == DeviceKind::cpu ? "RAM is" : "The card is",
                     std::max<std::int64_t>(1, leak.steps + *headroom / leak.bytes_per_step));
}

Section post_mortem_section(const View& view) {
  const auto& failure = view.first.out_of_memory;
  if (view.profile.producer == Producer::run || !failure || !failure->live) return {};
  if (failure->rerun_uncapped) {
    const std::string hint = failure->cause == Shortage::fragmentation ? try_expandable(view) : "";
    return hint.empty() ? Section{} : Section{Paragraph{.text = std::string(trimmed(hint))}};
  }
  Table table{
      .columns = {{.title = "Live when it failed", .align = Align::left}, {.title = "size"}}};
  const Split& live = *failure->live;
  for (const auto& [name, bytes, hue] :
       role_parts(roles_within(live, failure->live_roles), view.first.memory)) {
    table.rows.push_back({{.text = "  " + name},
                          {.text = view.size(bytes),
                           .bar = Bar{.share = share_of(bytes, live.total()), .hue = hue}}});
  }
  const std::size_t shown =
      view.first.stacks ? 0 : std::min(tensors_shown, failure->largest_tensors.size());
  if (shown > 0) table.rows.push_back({{.text = "Largest tensors", .tone = Tone::strong}});
  for (std::size_t i = 0; i < shown; ++i) {
    const TensorGroup& tensor = failure->largest_tensors[i];
    const std::string place = tensor.module.empty() ? "" : " in " + tensor.module;
    table.rows.push_back(
        {{.text = "  " + part_of(tensor).name + place}, {.text = view.size(tensor.bytes)}});
  }
  Section section;
  if (failure->cause) section.emplace_back(Paragraph{.text = shortage_text(view, *failure)});
  if (!table.rows.empty()) section.emplace_back(table);
  return section;
}

Section trend_section(const View& view) {
  if (view.profile.producer == Producer::run || view.first.leak) return {};
  const std::optional<Trend> trend = find_trend(view.first.timeline);
  if (!trend) {
    const auto repeats = [](const PhaseResult& phase) { return phase.repetitions >= 50; };
    if (view.profile.producer != Producer::library ||
        std::ranges::none_of(view.first.phases, repeats))
      return {};
    return {Paragraph{.text = "Leaks were not looked for: too few outermost phases have ended. "
                              "Make each request one, with no Phase around them all."}};
  }
  Section section;
  const auto add = [&](Tone tone, const std::string& text) {
    section.emplace_back(Paragraph{.text = text, .tone = tone});
  };

  if (trend->step) {
    add(Tone::warning,
        fmt::format(
            "STEP: what is left between phases rose from {} to {}, and has been level since.{}",
            view.size(trend->step->from_bytes), view.size(trend->step->to_bytes),
            suspect_text(view, view.first)));
  }
  if (trend->fragmentation) {
    add(Tone::warning,
        fmt::format("FRAGMENTATION: memory that is reserved and never used rose {}; "
                    "the largest free block is {}.{}",
                    rate_text(view, *trend->fragmentation),
                    view.size(trend->largest_free_block_bytes.value_or(0)), try_expandable(view)));
  }
  if (trend->cache) {
    add(Tone::warning,
        fmt::format("CACHE GROWTH: the KV cache rose {}. That is load if those sequences "
                    "are still open, and a leak if they have ended.",
                    rate_text(view, *trend->cache)));
  }
  if (trend->load) {
    add(Tone::warning, fmt::format("LOAD: what phases take and give back rose {}.",
                                   rate_text(view, *trend->load)));
  }
  if (section.empty() && !trend->leak) {
    add(Tone::good,
        fmt::format("STEADY: no rise that matters after warm-up; {} is held between phases.",
                    view.size(trend->idle_bytes)));
  }
  return section;
}

}  // namespace memprof::render
