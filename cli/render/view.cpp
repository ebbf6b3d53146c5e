#include "cli/render/view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "profile/names.hpp"

namespace memprof::render {
namespace {

bool belongs(const Run& run, const View& view) {
  const Run& other = view.first;
  return run.workload && other.workload && run.device.kind == other.device.kind &&
         run.device.name == other.device.name &&
         (run.device.kind == DeviceKind::cpu ||
          run.device.capacity_bytes == other.device.capacity_bytes) &&
         run.workload->options == other.workload->options &&
         run.workload->new_tokens == other.workload->new_tokens;
}

Workload workload_of(const Run* run) { return run->workload.value_or(Workload{}); }

void add_to(View& view, const Run& run) {
  std::string title = run.label.empty() ? run.id : run.label;
  if (run.workload)
    title = dtype_words(run.workload->dtype, view.profile.model.value_or(ModelInfo{}).stored_as);
  auto series = std::ranges::find(view.series, title, &Series::title);
  if (series == view.series.end()) series = view.series.insert(series, {.title = title});
  series->runs.push_back(&run);
}

void choose_focus(View& view) {
  const Run* hardest = &view.first;
  for (Series& series : view.series) {
    std::ranges::stable_sort(series.runs, {}, [](const Run* run) {
      return std::pair(workload_of(run).batch, workload_of(run).context);
    });
    for (const Run* run : series.runs) {
      if (demand(run) > demand(hardest)) hardest = run;
      view.several_batches |= workload_of(run).batch != workload_of(&view.first).batch;
    }
  }
  for (Series& series : view.series) {
    const auto found = std::ranges::find(series.runs, demand(hardest), demand);
    if (found != series.runs.end()) series.focus = *found;
  }
  if (hardest->workload) view.focus_name = view.workload_name(*hardest->workload);
}

}  // namespace

std::pair<double, std::int64_t> demand(const Run* run) {
  const Workload w = workload_of(run);
  return {static_cast<double>(w.batch) * static_cast<double>(w.context), w.context};
}

std::vector<const Series*> View::focused() const {
  std::vector<const Series*> result;
  for (const Series& one : series) {
    if (one.focus != nullptr) result.push_back(&one);
  }
  return result;
}

std::string View::workload_name(const Workload& workload) const {
  std::string context = "context " + format_count(workload.context);
  if (!several_batches && workload.batch == 1) return context;
  return fmt::format("batch {}, {}", workload.batch, context);
}

std::string View::title_at(const Series& one, const Run& run) const {
  if (!run.workload) return one.title;
  const bool has_comma = run.workload->dtype == Dtype::stored;
  return one.title + (has_comma ? ", at " : " at ") + workload_name(*run.workload);
}

std::vector<View> make_views(const Profile& profile, Units units) {
  std::vector<View> views;
  for (const Run& run : profile.runs) {
    const auto found = std::ranges::find_if(views, [&](const View& v) { return belongs(run, v); });
    if (found != views.end()) {
      add_to(*found, run);
    } else {
      views.push_back({.profile = profile, .units = units, .first = run});
      add_to(views.back(), run);
    }
  }
  for (View& view : views) choose_focus(view);
  return views;
}

Scale::Scale(std::int64_t largest_bytes, Units units) {
  const bool si = units == Units::si;
  const double giga = si ? 1e9 : gib;
  const double mega = si ? 1e6 : mib;
  const bool large = static_cast<double>(largest_bytes) >= 2 * giga;
  unit = std::string(large ? "G" : "M") + (si ? "B" : "iB");
  unit_bytes = large ? giga : mega;
  decimals = !large && static_cast<double>(largest_bytes) >= 20 * mega ? 1 : 2;
}

std::string Scale::operator()(std::int64_t bytes) const {
  const std::string text =
      fmt::format("{:.{}f}", static_cast<double>(bytes) / unit_bytes, decimals);
  const bool rounds_away = bytes > 0 && text.find_first_not_of("0.") == std::string::npos;
  return rounds_away ? "<" + text.substr(0, text.size() - 1) + "1" : text;
}

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string money(const std::string& currency, double amount) {
  return currency + (amount < 0.1 ? format_figure(amount) : fmt::format("{:.2f}", amount));
}

std::string signed_size(std::int64_t bytes, Units units) {
  return bytes == 0 ? "0" : (bytes > 0 ? "+" : "") + format_size(bytes, units);
}

std::string signed_share(double base, double next) {
  if (base == next) return "0%";
  return base <= 0 ? "new" : fmt::format("{:+.1f}%", 100 * (next - base) / base);
}

double share_of(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string dtype_words(Dtype dtype, const std::optional<std::string>& stored_as) {
  if (dtype != Dtype::stored) return name_of(dtype);
  return stored_as.value_or("quantised") + ", as stored";
}

}  // namespace memprof::render
