#include "cli/top/formats/smi/smi_csv.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/cells.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "hardware/nvml.hpp"

namespace memprof::top {
namespace {

/// One query stamps its GPUs a few milliseconds apart.
constexpr double same_query_s = 0.05;
constexpr std::size_t most_unnamed_gpus = 16;

const std::initializer_list<std::string_view> time_columns = {"timestamp", "ts", "time"};
const std::initializer_list<std::string_view> index_columns = {"index", "gpu_index", "gpu_id"};
const std::initializer_list<std::string_view> name_columns = {"name", "gpu_name"};
const std::initializer_list<std::string_view> uuid_columns = {"uuid", "gpu_uuid"};

bool is_among(const SmiColumn& column, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, column.name) > 0;
}

/// In a script's own header. nvidia-smi has many columns that are of no use here.
std::vector<std::string> unknown_columns(const SmiParser::Header& header) {
  std::vector<std::string> names;
  if (std::ranges::none_of(header.columns, &SmiColumn::home_made)) return names;
  for (const SmiColumn& column : header.columns) {
    if (column.metric || is_among(column, time_columns) || is_among(column, index_columns) ||
        is_among(column, name_columns) || is_among(column, uuid_columns) || column.name.empty()) {
      continue;
    }
    names.push_back(in_quotes(column.name));
  }
  return names;
}

bool has_column(const SmiParser::Header& header, std::string_view name) {
  return std::ranges::count(header.columns, name, &SmiColumn::name) > 0;
}

bool has_metrics(const SmiParser::Header& header) {
  return std::ranges::any_of(header.columns,
                             [](const SmiColumn& c) { return c.metric.has_value(); });
}

/// Of any of nvidia-smi's queries.
std::optional<SmiParser::Header> read_header(std::string_view line) {
  for (const char separator : {',', ';', '\t'}) {
    if (separator != ',' && line.find(separator) == std::string_view::npos) continue;
    SmiParser::Header header{.separator = separator};
    for (const std::string& cell : split_cells(line, separator)) {
      header.columns.push_back(read_column(cell).value_or(SmiColumn{.name = cell}));
    }
    const bool one_of_many = header.columns.size() == 1 && contains(after(line, "]"), "[");
    if (!one_of_many && (has_metrics(header) || has_column(header, "timestamp"))) return header;
  }
  return {};
}

}  // namespace

bool is_smi_header(std::string_view line) {
  const std::optional<SmiParser::Header> header = read_header(line);
  return header && has_metrics(*header) && !has_column(*header, "pid");
}

Text SmiParser::cell_of(const Cells& cells, std::initializer_list<std::string_view> names) const {
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (is_among(header_.columns[i], names) && !is_blank_cell(cells[i])) {
      return cells[i];
    }
  }
  return {};
}

bool SmiParser::is_row(const Cells& cells) const {
  if (cells.size() != header_.columns.size()) return false;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const SmiColumn& column = header_.columns[i];
    if (!column.metric || cells[i].empty()) continue;
    if (is_blank_cell(cells[i]) || read_cell(cells[i], column)) return true;
  }
  return false;
}

/// For a last line with no ending.
bool SmiParser::is_cut(const Cells& cells) const {
  if (!is_row(cells)) return true;
  const SmiColumn& column = header_.columns.back();
  const std::string& cell = cells.back();
  if (cell.empty()) return true;
  if (!column.metric) return looks_cut(cell, last_cell_);
  if (is_blank_cell(cell)) return false;
  if (!read_cell(cell, column)) return true;
  const bool bare = number(cell).has_value();
  return bare && (looks_cut(cell, last_cell_) || (had_rows_ && contains(last_cell_, " ")));
}

Count SmiParser::index_of(const Cells& cells, std::optional<double> time) {
  if (std::ranges::any_of(index_columns, [&](auto name) { return has_column(header_, name); })) {
    // Data frames write 1 as 1.0.
    const std::string cell = cell_of(cells, index_columns).value_or("");
    return whole_number(cell.ends_with(".0") ? cell.substr(0, cell.size() - 2) : cell);
  }
  if (const Text card = cell_of(cells, {"uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id"})) {
    const auto place = std::ranges::find(cards_, *card) - cards_.begin();
    if (place == std::ssize(cards_) && place <= largest_gpu_index) cards_.push_back(*card);
    return place;
  }
  if (!time) {
    sample_.warn("the log has no index, UUID or time, so every row is taken as GPU 0");
    return 0;
  }
  const bool same_query = last_time_ && std::abs(*time - *last_time_) < same_query_s;
  // A log that is taken faster than once a second is rare; slow answers for several GPUs are not.
  if (!same_query && last_time_ && std::abs(*time - *last_time_) < 0.45) {
    sample_.warn(
        "the log has no index, so rows that are close in time may be different GPUs; all are taken "
        "as GPU 0");
  }
  if (!same_query || sample_.gpus.size() >= most_unnamed_gpus) return 0;
  sample_.warn("the log has no index, so rows under 50 ms apart are taken as different GPUs");
  return std::ssize(sample_.gpus);
}

std::optional<Snapshot> SmiParser::add_gpu(const Line& line, const Cells& cells) {
  const Text stamp = cell_of(cells, time_columns);
  const std::optional<double> time = stamp ? read_timestamp(*stamp) : std::nullopt;
  const Count index = index_of(cells, time);
  last_time_ = time;
  if (!index || *index > largest_gpu_index) {
    sample_.warn(at_line(line, "it has no GPU index; left out"));
    return {};
  }
  std::optional<Snapshot> done;
  if (sample_.find_gpu(*index) != nullptr) done = std::exchange(sample_, {});
  if (sample_.gpus.empty()) sample_.time_unix_s = time;
  if (stamp && !time)
    sample_.warn("timestamps not of the form 2025/06/13 00:27:52.195 are left out");

  Gpu& gpu = sample_.gpu(*index);
  gpu.name = cell_of(cells, name_columns);
  gpu.uuid = cell_of(cells, uuid_columns);
  const Text reasons =
      cell_of(cells, {"clocks_event_reasons.active", "clocks_throttle_reasons.active"});
  if (const auto mask = hex_number(reasons.value_or("")))
    gpu.throttled_by = nvml::throttle_causes(*mask);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const SmiColumn& column = header_.columns[i];
    if (!column.metric || is_blank_cell(cells[i])) continue;
    const Metric metric = *column.metric;
    // Where two columns give one metric, the plain draw and the limit in force count.
    const bool preferred = column.name == "power.draw" || column.name == "enforced.power.limit";
    if (gpu.readings[metric] && !preferred) continue;
    const std::optional<double> value = read_cell(cells[i], column);
    if (value && gpu.readings.set(metric, value)) continue;
    const std::string unit = column.unit.empty() ? "" : " [" + column.unit + ']';
    sample_.warn(at_line(line, column.name + unit + " cannot be " + in_quotes(cells[i])));
  }
  return done;
}

void SmiParser::add_process(const Line& line, const Cells& cells) {
  const Count pid = whole_number(cell_of(cells, {"pid"}).value_or(""));
  const Text uuid = cell_of(cells, {"gpu_uuid"});
  const auto gpu = std::ranges::find_if(sample_.gpus, [&](const Gpu& candidate) {
    return uuid && candidate.uuid ? candidate.uuid == uuid : sample_.gpus.size() == 1;
  });
  if (!pid || gpu == sample_.gpus.end()) {
    sample_.warn(at_line(line, "this process names no GPU of the sample; left out"));
    return;
  }
  GpuUse use{.index = gpu->index};
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const double bytes = read_cell(cells[i], header_.columns[i]).value_or(0);
    if (bytes > 0 && bytes < 1e14) use.memory_bytes = std::llround(bytes);
  }
  Process& process = sample_.process(*pid);
  if (const Text path = cell_of(cells, {"process_name", "name"})) {
    process.name = base_name(before(*path, " "));
  }
  std::erase_if(process.gpus, [&](const GpuUse& old) { return old.index == use.index; });
  process.gpus.push_back(use);
}

std::optional<Snapshot> SmiParser::add(const Line& line) {
  const std::string_view text = trimmed(line.text);
  if (text.find_first_not_of(",; \t") == std::string_view::npos) return {};
  if (text.starts_with('#')) {
    in_table_ = false;
    return {};
  }
  const Cells cells = split_cells(line.text, header_.separator);
  if (std::optional<Header> header = is_row(cells) ? std::nullopt : read_header(line.text)) {
    header_ = std::move(*header);
    in_table_ = has_metrics(header_);
    had_rows_ = false;
    doubts_ = {};
    if (const std::vector<std::string> unknown = unknown_columns(header_); !unknown.empty())
      doubts_.warn("these columns are unknown, and left out: " + joined(unknown));
    if (in_table_ && has_column(header_, "pid")) {
      for (Gpu& gpu : sample_.gpus) gpu.lists_processes = true;
    }
    return {};
  }
  if (in_table_ && !line.ended && is_cut(cells)) {
    sample_.warn(cut_line);
    return {};
  }
  if (!is_row(cells)) {
    if (in_table_) {
      (had_rows_ ? sample_ : doubts_)
          .warn(at_line(line, in_quotes(text) + " does not fit the header; left out"));
    }
    return {};
  }

  for (const std::string& doubt : std::exchange(doubts_, {}).warnings) sample_.warn(doubt);
  in_table_ = had_rows_ = true;
  last_cell_ = cells.back();
  std::optional<Snapshot> done;
  if (has_column(header_, "pid")) {
    add_process(line, cells);
  } else {
    done = add_gpu(line, cells);
  }
  if (!line.ended && number(cells.back())) sample_.warn(unended_line);
  return done;
}

Snapshot SmiParser::finish() {
  for (const std::string& doubt : std::exchange(doubts_, {}).warnings) sample_.warn(doubt);
  return std::exchange(sample_, {});
}

}  // namespace memprof::top
