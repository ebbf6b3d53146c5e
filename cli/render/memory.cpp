// Where the memory goes at the peak, and how that grows with the context.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "analysis/sweep.hpp"
#include "base/text.hpp"
#include "cli/render/sections.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/roles.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

using Bytes = std::optional<std::int64_t>;

struct Line {
  std::string name;
  std::function<Bytes(const Memory&)> bytes;
  bool bar = true;
  /// Meaningless on a card with no limit, where nothing makes the allocator reuse its cache.
  bool needs_real_limit = false;
};

bool trains(const Run& run) {
  return run.training || run.memory.gradients_bytes || run.memory.optimizer_state_bytes;
}

bool is_cut_short(const Run& run) { return run.status == Status::out_of_memory && !is_rerun(run); }

/// Those under a thousandth of the peak go together with "other".
std::vector<Line> training_lines(const Memory& memory) {
  std::vector<Line> lines;
  std::int64_t rest = 0;
  for (const auto& [name, bytes] : role_lines(memory.roles_at_peak, memory)) {
    if (name == "workspace" || name == "other" || bytes < memory.peak_bytes.value_or(0) / 1000) {
      rest += bytes;
    } else {
      lines.push_back({.name = name, .bytes = [bytes = bytes](const Memory&) { return bytes; }});
    }
  }
  lines.push_back({.name = "workspace, other", .bytes = [=](const Memory&) { return rest; }});
  return lines;
}

Bytes value_of(const Line& line, const Series& series) {
  return line.needs_real_limit && is_rerun(*series.focus) ? std::nullopt
                                                          : line.bytes(series.focus->memory);
}

/// What the device must hold. Reserved memory is not it: that can swell to fill any card.
Line category_line(std::string name, const std::vector<Category>& categories) {
  return {.name = std::move(name), .bytes = [categories](const Memory& m) -> Bytes {
            if (!m.at_peak) return std::nullopt;
            std::int64_t sum = 0;
            for (const Category category : categories) sum += (*m.at_peak)[category];
            return sum;
          }};
}

std::int64_t state_at_peak(const Memory& m) {
  for (const TensorGroup& group : m.groups_at_peak) {
    if (group.category == Category::kv_cache && group.module == recurrent_module)
      return group.bytes;
  }
  return 0;
}

std::vector<Line> split_lines(const Run& leading) {
  std::vector<Line> lines = {
      category_line("weights", {Category::weights}),
      category_line("KV cache", {Category::kv_cache}),
      category_line("activations", {Category::activations}),
      category_line("workspace, other", {Category::workspace, Category::other})};
  if (leading.memory.recurrent_state_bytes) {
    lines[1].bytes = [](const Memory& m) -> Bytes {
      if (!m.at_peak) return std::nullopt;
      return (*m.at_peak)[Category::kv_cache] - state_at_peak(m);
    };
    lines.push_back({.name = "recurrent state", .bytes = state_at_peak});
  }
  if (trains(leading)) lines = training_lines(leading.memory);
  std::ranges::stable_sort(lines, std::greater{},
                           [&](const Line& line) { return line.bytes(leading.memory); });
  for (std::size_t i = 0; i < lines.size(); ++i) {
    lines[i].name = fmt::format("  {} {}", i + 1, lines[i].name);
  }
  const bool has_allocator = leading.memory.peak_reserved_bytes.has_value();
  if (!has_allocator && leading.memory.outside_parts.empty()) {
    lines.push_back({.name = "  = tensors", .bytes = &Memory::peak_bytes, .bar = false});
    return lines;
  }
  if (has_allocator) {
    lines.push_back({.name = "    allocator slack",
                     .bytes = [](const Memory& m) -> Bytes {
                       if (!m.peak_reserved_bytes || !m.peak_bytes) return std::nullopt;
                       return *m.peak_reserved_bytes - *m.peak_bytes;
                     },
                     .needs_real_limit = true});
  }
  const bool listed = leading.device.kind == DeviceKind::virtual_gpu;
  if (leading.memory.outside_parts.empty()) {
    lines.push_back({.name = listed ? "    CUDA context (listed)" : "    CUDA context",
                     .bytes = &Memory::outside_allocator_bytes});
  }
  for (const auto& [name, bytes] : outside_lines(leading.memory))
    lines.push_back(
        {.name = "    " + name, .bytes = [bytes = bytes](const Memory&) { return bytes; }});
  if (has_allocator) {
    lines.push_back({.name = "  = nvidia-smi would show",
                     .bytes = &Memory::footprint_bytes,
                     .bar = false,
                     .needs_real_limit = true});
  }
  lines.push_back(
      {.name = is_cut_short(leading) ? "  = reached when it failed" : "  = needed at the least",
       .bytes = needed_bytes,
       .bar = false});
  return lines;
}

std::string change(Bytes from, Bytes to) {
  if (!from || !to || *from <= 0) return "";
  std::string text = percent(share_of(std::abs(*to - *from), *from));
  if (text == "0%") return text;
  return (*to > *from ? "+" : "-") + text;
}

std::string peak_remark(const View& view, const Run& run) {
  std::string text = run.memory.peak_phase ? "peak is in " + *run.memory.peak_phase + "." : "";
  const RoleSplit at_peak = RoleSplit::of(run.memory.roles_at_peak);
  if (const auto all = run.memory.gradients_bytes; all > 1.01 * at_peak[Role::gradients])
    text += fmt::format(" Gradients reach {} at another time.", view.size(all.value_or(0)));
  if (trains(run)) return std::string(trimmed(text));
  std::vector<std::string> largest;
  for (const TensorGroup& group : run.memory.groups_at_peak) {
    if (group.category != Category::activations || group.module.empty()) continue;
    if (largest.size() < 2) largest.push_back(group.module + " " + view.size(group.bytes));
  }
  if (largest.empty()) return text;
  return text + (text.empty() ? "largest" : " Largest") + " activations: " + joined(largest) + ".";
}

/// One remark for each distinct text, with the series that it is about.
void add_remarks(const std::vector<std::pair<std::string, std::string>>& by_series,
                 Section& section) {
  std::vector<std::pair<std::string, std::vector<std::string>>> distinct;
  for (const auto& [title, text] : by_series) {
    if (text.empty()) continue;
    if (distinct.empty() || distinct.back().first != text) distinct.push_back({text, {}});
    distinct.back().second.push_back(title);
  }
  for (const auto& [text, titles] : distinct)
    section.emplace_back(remark(joined(titles) + ": " + text));
}

std::string kv_remark(const View& view, const Series& series) {
  // A pool's size does not follow the context.
  if (view.first.workload && sizes_pool(view.first.workload->options)) return "";
  // llama.cpp pads its cache, and may keep some of it on the host, so this would not be its rate.
  if (!view.first.memory.host_buffers.empty()) return "";
  std::vector<const Run*> runs;
  for (const Run* run : series.runs) {
    if (run->workload.value_or(Workload{}).batch ==
        series.runs[0]->workload.value_or(Workload{}).batch) {
      runs.push_back(run);
    }
  }
  const auto window = view.profile.model ? view.profile.model->sliding_window : std::nullopt;
  const auto growth = kv_growth(runs, window);
  if (!growth) return "";
  const auto size = [&](double bytes) {
    return view.size(std::llround(std::clamp(bytes, 0.0, 1e18)));
  };
  const std::string rate = fmt::format("KV cache of {} a token", size(growth->bytes_per_token));
  if (growth->bytes_per_sequence > 0) {
    return fmt::format("{}, and {} of recurrent state a sequence.", rate,
                       size(growth->bytes_per_sequence));
  }
  if (!window) return rate + ".";
  if (const double beyond = growth->bytes_per_token_past_window.value_or(0);
      growth->past_window && beyond > 0) {
    return fmt::format("KV cache of {} a token past the {}-token sliding window.", size(beyond),
                       *window);
  }
  std::string text = fmt::format(
      "{} the {}-token sliding window",
      growth->past_window ? "no KV rate, since every context is past" : rate + " inside", *window);
  if (const auto& beyond = growth->bytes_per_token_past_window) {
    text += *beyond <= 0 ? ", which caps it"
                         : fmt::format("; {} for each further token", size(*beyond));
  }
  return text + ".";
}

Cell need_cell(const Run& run, const Scale& scale) {
  const Bytes needed = needed_bytes(run.memory);
  if (run.status == Status::failed) return {.text = "failed", .tone = Tone::bad};
  const bool fits = run.status == Status::ok;
  Cell cell{.text = fits ? "" : "OOM", .tone = fits ? Tone::plain : Tone::bad};
  if (!needed) return cell;
  cell.text += (fits ? "" : " ") + scale(*needed);
  if (run.device.capacity_bytes) {
    cell.bar = {.share = share_of(*needed, *run.device.capacity_bytes), .limited = true};
  }
  return cell;
}

/// Its runs are by series, and null where the job stopped early.
using SweepRows = std::map<std::pair<std::int64_t, std::int64_t>, std::vector<const Run*>>;

Table sweep_table(const View& view, const SweepRows& rows, const Scale& scale) {
  Table table{.columns = {{.title = view.several_batches ? "Batch x context" : "Context"},
                          {.title = "KV " + scale.unit}}};
  for (const Series& series : view.series)
    table.columns.push_back({.title = series.title + " needs"});
  for (const auto& [key, runs] : rows) {
    const std::string batch = view.several_batches ? fmt::format("{} x ", key.first) : "";
    std::vector<Cell> row = {{.text = batch + format_count(key.second)}, {.text = "-"}};
    if (const Run* leading = runs[0]; leading != nullptr && leading->memory.kv_cache_bytes) {
      row[1].text = scale(*leading->memory.kv_cache_bytes -
                          leading->memory.recurrent_state_bytes.value_or(0));
    }
    for (const Run* run : runs)
      row.push_back(run != nullptr ? need_cell(*run, scale) : Cell{.text = "-"});
    table.rows.push_back(std::move(row));
  }
  return table;
}

}  // namespace

Section split_section(const View& view) {
  if (!view.first.memory.host_buffers.empty()) return buffers_section(view);
  std::vector<const Series*> shown = view.focused();
  std::erase_if(shown, [](const Series* series) { return !series->focus->memory.at_peak; });
  if (shown.empty()) return {};
  const std::vector<Line> lines = split_lines(*shown[0]->focus);
  std::int64_t largest = 0;
  for (const Series* series : shown) {
    for (const Line& line : lines) {
      if (line.bar) largest = std::max(largest, value_of(line, *series).value_or(0));
    }
  }
  const Scale scale(largest, view.units);

  const bool split = view.first.workload && view.first.workload->options.tp > 1;
  Table table{
      .columns = {{.title = (split ? "Each GPU at peak, " : "Memory at peak, ") + scale.unit,
                   .align = Align::left}}};
  for (const Series* series : shown) {
    table.columns.push_back({.title = series->title + (is_rerun(*series->focus) ? "*" : "")});
  }
  if (shown.size() == 2) table.columns.push_back({.title = "change"});
  for (const Line& line : lines) {
    std::vector<Cell> row = {{.text = line.name}};
    for (const Series* series : shown) {
      const Bytes bytes = value_of(line, *series);
      row.push_back({.text = bytes ? scale(*bytes) : "-"});
      if (bytes && line.bar) row.back().bar = {.share = share_of(*bytes, largest)};
    }
    if (shown.size() == 2) {
      row.push_back({.text = change(value_of(line, *shown[0]), value_of(line, *shown[1]))});
    }
    table.rows.push_back(std::move(row));
  }

  Section section = {table};
  if (std::ranges::any_of(shown, [](const Series* series) { return is_rerun(*series->focus); })) {
    section.emplace_back(remark("* From a rerun on a virtual card with no memory limit."));
  }
  std::vector<std::pair<std::string, std::string>> remarks;
  remarks.reserve(shown.size());
  for (const Series* series : shown)
    remarks.emplace_back(series->title, peak_remark(view, *series->focus));
  add_remarks(remarks, section);
  const Memory& leading = shown[0]->focus->memory;
  const bool windowed = view.profile.model && view.profile.model->sliding_window;
  if (windowed && share_of(leading.at_peak.value_or(Split{})[Category::kv_cache],
                           leading.kv_cache_bytes.value_or(0)) > 1.1) {
    section.emplace_back(
        remark("Until decode starts, the cache also holds the tokens that have left the window."));
  }
  return section;
}

Section sweep_section(const View& view) {
  SweepRows rows;
  std::int64_t largest = 0;
  std::vector<std::pair<std::string, std::string>> remarks;
  for (std::size_t i = 0; i < view.series.size(); ++i) {
    for (const Run* run : view.series[i].runs) {
      if (!run->workload) return {};
      auto& row = rows[{run->workload->batch, run->workload->context}];
      row.resize(view.series.size());
      row[i] = run;
      largest = std::max(largest, needed_bytes(run->memory).value_or(0));
    }
    remarks.emplace_back(view.series[i].title, kv_remark(view, view.series[i]));
  }
  Section section;
  if (rows.size() > 1) {
    const Scale scale(largest, view.units);
    section.emplace_back(sweep_table(view, rows, scale));
    section.emplace_back(remark(
        view.first.device.kind == DeviceKind::cpu
            ? fmt::format("Needs: peak tensors, in {}. The bar ends at the available RAM.",
                          scale.unit)
            : fmt::format("Needs: peak allocated + CUDA context, in {}. The bar ends at the card.",
                          scale.unit)));
  }
  add_remarks(remarks, section);
  return section;
}

}  // namespace memprof::render
