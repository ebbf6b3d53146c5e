// Where the memory goes at the peak, and how that grows with the context.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/advice.hpp"
#include "analysis/sweep.hpp"
#include "base/text.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/findings.hpp"
#include "profile/roles.hpp"

namespace memprof::render {
namespace {

struct Line {
  std::string name;
  Bytes bytes;
  /// A sum has no bar.
  std::optional<Hue> hue;
};

std::vector<Line> split_lines(const Run& run, bool is_cuda) {
  const Memory& m = run.memory;
  std::vector<Line> lines;
  for (const auto& parts : {tensor_parts(run), outside_parts(run)}) {
    for (const auto& [name, bytes, hue] : parts) lines.push_back({name, bytes, hue});
  }
  if (!m.peak_reserved_bytes && m.outside_parts.empty()) {
    lines.push_back({.name = "= tensors", .bytes = m.peak_bytes});
    return lines;
  }
  const Bytes unused = minus(m.peak_allocated_bytes, m.peak_bytes);
  if (is_cuda && unused < 0) {
    lines.push_back({.name = "less managed memory", .bytes = unused});
  } else {
    lines.push_back({is_cuda ? "rounding, free in arenas" : "rounding", unused, Hue::overhead});
  }
  lines.push_back({.name = is_cut_short(run) ? "= reached when it failed"
                           : m.kv_pool_bytes && run.status == Status::ok ? "= taken, with its pool"
                                                                         : "= needed at the least",
                   .bytes = needed_bytes(m)});
  // On a card with no limit, nothing makes the allocator reuse its cache.
  if (m.peak_reserved_bytes && !is_rerun(run)) {
    lines.push_back({is_cuda ? "cached in pools" : "cached by PyTorch",
                     minus(m.peak_reserved_bytes, m.peak_allocated_bytes), Hue::overhead});
    lines.push_back({.name = "= nvidia-smi would show", .bytes = m.footprint_bytes});
  }
  return lines;
}

/// A name, and each series' line of that name.
using SplitRows = std::vector<std::pair<std::string, std::vector<Line>>>;

SplitRows split_rows(const std::vector<const Series*>& shown, bool is_cuda) {
  SplitRows rows;
  for (std::size_t i = 0; i < shown.size(); ++i) {
    for (const Line& line : split_lines(*shown[i]->focus, is_cuda)) {
      auto row = std::ranges::find(rows, line.name, &SplitRows::value_type::first);
      if (row == rows.end()) row = rows.insert(row, {line.name, std::vector<Line>(shown.size())});
      row->second[i] = line;
    }
  }
  std::erase_if(rows, [&](const auto& row) {
    const std::int64_t negligible = need_of(*shown[0]->focus).value_or(0) / 200;
    return row.first.starts_with("rounding") &&
           std::ranges::all_of(row.second, [&](const Line& one) { return one.bytes < negligible; });
  });
  return rows;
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
  if (const auto all = run.memory.gradients_bytes;
      all > at_peak[Role::gradients] + at_peak[Role::gradients] / 100)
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
    section.emplace_back(aside(joined(titles) + ": " + text));
}

std::string kv_remark(const View& view, const Series& series) {
  // A pool's size does not follow the context.
  if (view.first.workload && runtime_of(view.first.workload->options).has_pool) return "";
  // llama.cpp pads its cache, and may keep some of it on the host, so this would not be its rate.
  if (view.first.placement) return "";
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
  const auto& beyond = growth->bytes_per_token_past_window;
  if (growth->past_window) {
    return fmt::format(
        "{} the {}-token sliding window.",
        beyond ? "the KV cache is capped by" : rate + " on average; it grows more slowly past",
        *window);
  }
  std::string text = fmt::format("{} inside the {}-token sliding window", rate, *window);
  if (beyond) {
    text += *beyond <= 0 ? ", which caps it"
                         : fmt::format("; {} for each further token", size(*beyond));
  }
  return text + ".";
}

Cell need_cell(const Run& run, const Scale& scale) {
  const Bytes needed = needed_bytes(run.memory);
  if (run.status == Status::failed) return {.text = "failed", .tone = Tone::bad};
  const bool fits = run.status == Status::ok;
  Cell cell{.text = fits ? "" : "no fit", .tone = fits ? Tone::plain : Tone::bad};
  if (verdict_of(run) == Verdict::too_close) cell = {.text = "too close", .tone = Tone::warning};
  if (!needed) return cell;
  cell.text += (cell.text.empty() ? "" : ": ") + scale(*needed);
  if (run.device.capacity_bytes) {
    cell.bar = {.share = share_of(*needed, *run.device.capacity_bytes), .limited = true};
  }
  return cell;
}

/// Its runs are by series, and null where the job stopped early.
using SweepRows = std::map<std::pair<std::int64_t, std::int64_t>, std::vector<const Run*>>;

Table sweep_table(const View& view, const SweepRows& rows, const Scale& scale) {
  Table table{.columns = {{.title = (view.several_batches ? "Batch x context, " : "By context, ") +
                                    scale.unit,
                           .align = Align::left},
                          {.title = "KV at end"}}};
  for (const Series& series : view.series)
    table.columns.push_back({.title = series.title + " needs"});
  for (const auto& [key, runs] : rows) {
    const std::string batch = view.several_batches ? fmt::format("{} x ", key.first) : "";
    std::vector<Cell> row = {{.text = "  " + batch + format_count(key.second)}, {.text = "-"}};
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
  if (view.first.placement) return buffers_section(view);
  std::vector<const Series*> shown = view.focused();
  std::erase_if(shown, [](const Series* series) { return !series->focus->memory.at_peak; });
  if (shown.empty()) return {};
  const SplitRows rows = split_rows(shown, is_plain_cuda(view.profile));
  std::int64_t largest = 0;
  for (const auto& [name, lines] : rows) {
    for (const Line& line : lines)
      largest = std::max(largest, line.hue ? line.bytes.value_or(0) : 0);
  }
  const Scale scale(largest, view.units);

  const bool split = view.first.workload && view.first.workload->options.gpus() > 1;
  Table table{
      .columns = {{.title = (split ? "Each GPU at peak, " : "Memory at peak, ") + scale.unit,
                   .align = Align::left}}};
  for (const Series* series : shown) {
    table.columns.push_back({.title = series->title + (is_rerun(*series->focus) ? "*" : "")});
  }
  if (shown.size() == 2) table.columns.push_back({.title = "change"});
  for (const auto& [name, lines] : rows) {
    const Tone tone = name.starts_with('=') ? Tone::strong : Tone::plain;
    std::vector<Cell> row = {{.text = "  " + name, .tone = tone}};
    for (const auto& [same_name, bytes, hue] : lines) {
      row.push_back({.text = bytes ? scale(*bytes) : "-", .tone = tone});
      if (bytes && hue) row.back().bar = {.share = share_of(*bytes, largest), .hue = *hue};
    }
    if (lines.size() == 2) row.push_back({.text = change(lines[0].bytes, lines[1].bytes)});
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
    section.emplace_back(remark("Once decode starts, the KV cache shrinks to the sliding window."));
  }
  if (leading.peak_reserved_bytes && !is_rerun(*shown[0]->focus) && !is_plain_cuda(view.profile)) {
    section.emplace_back(
        aside("Plan for what is needed, and a little more: PyTorch keeps freed blocks only while "
              "there is room."));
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
    section.emplace_back(aside(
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
