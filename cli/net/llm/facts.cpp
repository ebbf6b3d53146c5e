#include <fmt/format.h>

#include "cli/net/llm/reading.hpp"
#include "cli/render/view.hpp"
#include "profile/names.hpp"

namespace memprof::llm {
namespace {

constexpr std::size_t most_bytes = 8000;

std::string facts_of(const render::View& view, const std::string& title, const Run& run) {
  const Memory& m = run.memory;
  std::string text =
      fmt::format("Run {} on {}{}", title,
                  run.device.kind == DeviceKind::virtual_gpu ? "a virtual " : "", run.device.name);
  if (run.device.capacity_bytes) text += " with " + view.size(*run.device.capacity_bytes);
  if (run.workload)
    text += fmt::format(", batch {}, context {} tokens ({})", run.workload->batch,
                        run.workload->context, format_count(run.workload->context));
  text += run.status == Status::ok       ? ": it fits.\n"
          : run.status == Status::failed ? ": it failed.\n"
                                         : ": it does not fit.\n";
  if (const auto& split = m.at_peak) {
    for (const Category category : all_categories) {
      text += fmt::format("- {}: {} ({} of the peak)\n", name_of(category),
                          view.size((*split)[category]),
                          render::percent(render::share_of((*split)[category], split->total())));
    }
    text += fmt::format("- peak: {}\n", view.size(split->total()));
  }
  if (const auto spare = m.headroom_bytes)
    text +=
        fmt::format("- {}: {}\n", *spare < 0 ? "short by" : "spare", view.size(std::abs(*spare)));
  for (const PhaseResult& phase : run.phases) {
    if (!phase.time) continue;
    text += fmt::format("- {} takes {} ms ({}){}\n", phase.name,
                        format_figure(phase.time->median_ms), name_of(phase.time->source),
                        phase.bound ? ", " + name_of(*phase.bound) + "-bound" : "");
  }
  for (const Finding& finding : run.findings) text += "- warning: " + finding.text + "\n";
  return text;
}

}  // namespace

std::string facts_of(const Profile& profile, Units units) {
  std::string text = profile.model ? "Model: " + printable(profile.model->name) + "\n" : "";
  for (const render::View& view : render::make_views(profile, units)) {
    for (const render::Series* series : view.focused()) {
      if (text.size() < most_bytes) text += facts_of(view, series->title, *series->focus);
    }
  }
  for (const Recommendation& advice : profile.recommendations) {
    if (text.size() > 2 * most_bytes) break;
    const auto size = [&](auto bytes, const char* kind) {
      return bytes > 0 ? fmt::format(" Saves {} {}.", format_size(bytes.value_or(0), units), kind)
                       : "";
    };
    text += fmt::format("Advice{}: {} {}.{}{}\n", advice.rerun ? "" : " (estimated)", advice.action,
                        joined(advice.flags, " "), size(advice.saves.allocated_bytes, "allocated"),
                        size(advice.saves.reserved_bytes, "reserved"));
  }
  return text;
}

}  // namespace memprof::llm
