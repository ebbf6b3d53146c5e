#include "cli/render/view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "profile/names.hpp"

namespace memprof::render {
namespace {

/// As the Python hook names them.
constexpr std::string_view gathered_module = "gathered from shards";

bool belongs(const Run& run, const View& view) {
  const Run& other = view.first;
  return run.workload && other.workload && run.device.kind == other.device.kind &&
         run.device.name == other.device.name &&
         (run.device.kind == DeviceKind::cpu ||
          run.device.capacity_bytes == other.device.capacity_bytes) &&
         run.workload->options == other.workload->options &&
         run.workload->new_tokens == other.workload->new_tokens;
}

std::string words_for_role(std::string role) {
  if (role == "kv_cache") return "KV cache";
  if (role == "logits") return "logits and loss";
  if (role == "weight_copies") return "autocast's weights";
  if (role == "communication") return "communication buffers";
  if (role.starts_with("optimizer")) role[6] = 's';
  std::ranges::replace(role, '_', ' ');
  return role;
}

Workload workload_of(const Run* run) { return run->workload.value_or(Workload{}); }

void add_to(View& view, const Run& run) {
  std::string title = run.label.empty() ? run.id : run.label;
  if (run.workload) title = name_of(run.workload->dtype);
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

double share_of(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::vector<std::pair<std::string, std::int64_t>> role_lines(RoleBytes roles, const Memory& m) {
  if (m.trainable_weights_bytes) {
    const std::int64_t weights = std::exchange(roles["weights"], 0);
    roles["trainable_weights"] = std::min(weights, *m.trainable_weights_bytes);
    // Shards that were gathered are neither.
    std::int64_t& gathered = roles["gathered_weights"];
    for (const TensorGroup& group : m.groups_at_peak)
      gathered += group.module == gathered_module ? group.bytes : 0;
    gathered = std::min(gathered, weights - roles["trainable_weights"]);
    roles["frozen_weights"] = weights - roles["trainable_weights"] - gathered;
  }
  std::vector<std::pair<std::string, std::int64_t>> lines;
  for (const auto& [role, bytes] : roles) {
    if (bytes > 0) lines.emplace_back(words_for_role(role), bytes);
  }
  std::ranges::stable_sort(lines, std::greater{}, [](const auto& line) { return line.second; });
  return lines;
}

std::string purpose_of(const TensorGroup& group) {
  return words_for_role(group.role.value_or(name_of(group.category)));
}

std::vector<std::pair<std::string, std::int64_t>> outside_lines(const Memory& m) {
  std::vector<std::pair<std::string, std::int64_t>> lines;
  auto rest = m.outside_parts;
  for (const auto& [key, name] : {std::pair("direct", "outside the allocator"),
                                  {"context", "CUDA context (listed)"},
                                  {"kernels", "loaded kernels (listed)"},
                                  {"cublas", "cuBLAS handles (listed)"},
                                  {"graphs", "CUDA graphs (listed)"},
                                  {"communication", "NCCL buffers (listed)"}}) {
    if (const auto part = rest.extract(key)) lines.emplace_back(name, part.mapped());
  }
  lines.insert(lines.end(), rest.begin(), rest.end());
  return lines;
}

std::optional<std::int64_t> needed_bytes(const Memory& m) {
  if (!m.peak_allocated_bytes) return std::nullopt;
  return *m.peak_allocated_bytes + m.outside_allocator_bytes.value_or(0);
}

}  // namespace memprof::render
