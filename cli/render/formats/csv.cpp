#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "cli/render/formats/markup.hpp"
#include "cli/render/report.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

using Row = std::vector<std::pair<std::string, std::string>>;

bool is_number(const std::string& text) {
  double value = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end && text.back() >= '0' &&
         text.back() <= '9';
}

std::string text_of(std::optional<std::int64_t> value) {
  return value ? std::to_string(*value) : "";
}

/// The first release's columns, and those of the options since.
std::pair<Row, Row> workload_cells(const Run& run) {
  const Workload w = run.workload.value_or(Workload{});
  Row row = {{"dtype", name_of(w.dtype)},
             {"batch", text_of(w.batch)},
             {"context", text_of(w.context)},
             {"new_tokens", text_of(w.new_tokens)},
             {"runtime", std::string(runtime_key(w.options))}};
  const std::ptrdiff_t first = std::ssize(row) + std::ptrdiff_t{first_options};
  for (const auto& [text, value, choices] : values_of(w.options.resolved()))
    row.emplace_back(text.key, value);
  for (auto& [name, value] : row) {
    if (!run.workload) value.clear();
  }
  return {{row.begin(), row.begin() + first}, {row.begin() + first, row.end()}};
}

Row row_of(const NamedProfile& file, const Run& run) {
  Row row = {{"file", file.name},
             {"model", file.profile.model ? file.profile.model->name : ""},
             {"id", run.id},
             {"label", run.label},
             {"device_kind", name_of(run.device.kind)},
             {"device", run.device.name},
             {"capacity_bytes", text_of(run.device.capacity_bytes)}};
  const auto [workload, later_options] = workload_cells(run);
  row.insert(row.end(), workload.begin(), workload.end());
  const Memory& m = run.memory;
  const bool uncapped = run.out_of_memory && run.out_of_memory->rerun_uncapped;
  row.insert(row.end(), {{"status", name_of(run.status)},
                         {"weights_bytes", text_of(m.weights_bytes)},
                         {"kv_cache_bytes", text_of(m.kv_cache_bytes)},
                         {"activations_bytes", text_of(m.activations_bytes)},
                         {"peak_bytes", text_of(m.peak_bytes)},
                         {"peak_allocated_bytes", text_of(m.peak_allocated_bytes)},
                         {"peak_reserved_bytes", uncapped ? "" : text_of(m.peak_reserved_bytes)},
                         {"footprint_bytes", uncapped ? "" : text_of(m.footprint_bytes)},
                         {"headroom_bytes", text_of(m.headroom_bytes)}});
  for (const Category category : all_categories) {
    row.emplace_back("at_peak_" + name_of(category) + "_bytes",
                     m.at_peak ? text_of((*m.at_peak)[category]) : "");
  }
  for (const std::string name : {prefill_phase, decode_phase}) {
    const PhaseResult* found = find_phase(run, name);
    const PhaseResult phase = found != nullptr ? *found : PhaseResult{};
    row.emplace_back(name + "_ms", phase.time ? fmt::format("{}", phase.time->median_ms) : "");
    row.emplace_back(name + "_time_source", phase.time ? name_of(phase.time->source) : "");
    row.emplace_back(name + "_bound", phase.bound ? name_of(*phase.bound) : "");
  }
  std::vector<std::string> warnings = warning_texts(run);
  if (run.error) warnings.push_back(*run.error);
  row.emplace_back("warnings", joined(warnings, " "));
  std::vector<std::string> notes = file.profile.notes;
  notes.insert(notes.end(), run.notes.begin(), run.notes.end());
  row.emplace_back("notes", joined(notes, " "));
  for (const std::string name : {prefill_phase, decode_phase}) {
    const PhaseResult* phase = find_phase(run, name);
    const Timing time = phase != nullptr ? phase->time.value_or(Timing{}) : Timing{};
    for (const auto& [part, ms] : {std::pair{"low", time.low_ms},
                                   {"high", time.high_ms},
                                   {"floor", time.floor_ms},
                                   {"gpu", time.gpu_ms},
                                   {"host", time.host_ms}})
      row.emplace_back(fmt::format("{}_{}_ms", name, part), ms ? fmt::format("{}", *ms) : "");
  }
  const PhaseResult* forward = find_phase(run, "forward");
  const auto time = forward != nullptr ? forward->time : std::nullopt;
  row.emplace_back("forward_ms", time ? fmt::format("{}", time->median_ms) : "");
  row.emplace_back("forward_time_source", time ? name_of(time->source) : "");
  row.insert(row.end(), later_options.begin(), later_options.end());
  const std::optional<Verdict> verdict = verdict_of(run);
  row.emplace_back("verdict", verdict ? name_of(*verdict) : "");
  row.emplace_back("pool_users", text_of(m.pool_users));
  row.emplace_back("host_peak_bytes", text_of(m.host_peak_bytes));
  row.emplace_back("host_pinned_bytes", text_of(m.host_pinned_bytes));
  return row;
}

}  // namespace

std::string csv_row(std::span<const std::string> cells) {
  std::vector<std::string> fields;
  for (const std::string& raw : cells) {
    std::string text = printable(raw);
    if (trimmed(text).find_first_of("=+-@") == 0 && !is_number(text)) text.insert(0, "'");
    if (text.find_first_of(",;\"") != std::string::npos) {
      std::string quoted = "\"";
      for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
      text = quoted + '"';
    }
    fields.push_back(text);
  }
  return joined(fields, ",") + "\n";
}

std::string csv_of(const std::string& model, const OrderedJson& blank, const OrderedJson& results) {
  std::vector<std::string> names = {"model"};
  for (const auto& item : blank.items()) names.push_back(item.key());
  std::string text = csv_row(names);
  for (const OrderedJson& result : results) {
    std::vector<std::string> cells = {model};
    for (const OrderedJson& value : result) {
      cells.push_back(value.is_string()  ? value.get<std::string>()
                      : value.is_array() ? joined(value.get<std::vector<std::string>>(), " ")
                      : value.is_null()  ? ""
                                         : compact_json(value));
    }
    text += csv_row(cells);
  }
  return text;
}

std::string to_csv(std::span<const NamedProfile> profiles) {
  const auto line = [](const Row& row, auto part) {
    std::vector<std::string> cells;
    for (const auto& cell : row) cells.push_back(cell.*part);
    return csv_row(cells);
  };
  std::string text = line(row_of({}, {}), &Row::value_type::first);
  for (const NamedProfile& file : profiles) {
    for (const Run& run : file.profile.runs)
      text += line(row_of(file, run), &Row::value_type::second);
  }
  return text;
}

}  // namespace memprof::render
