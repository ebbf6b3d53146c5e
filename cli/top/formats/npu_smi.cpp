#include "cli/top/formats/npu_smi.hpp"

#include <utility>

#include "base/cells.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

using NpuRow = std::vector<std::vector<std::string>>;

/// Titles that hold a space, and the one word that stands for each.
constexpr auto long_titles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"NPU ID", "NPU"},
    {"Chip ID", "Chip"},
    {"NPU Util(%)", "AICore(%)"},
    {"Process id in container", "InnerPid"},
    {"Process id", "Pid"},
    {"Process name", "Name"},
    {"Process memory(MB)", "Memory"},
});

constexpr auto npu_readings = std::to_array<std::pair<const char*, Metric>>({
    {"Power(W)", Metric::power},
    {"Temp(C)", Metric::temperature},
    {"AICore(%)", Metric::gpu_util},
});

/// "2922 / 32768" is one value, however it is spaced.
NpuRow split_npu_row(std::string text, bool is_header) {
  for (const auto& [title, word] : long_titles) {
    if (is_header && contains(text, title)) text.replace(text.find(title), title.size(), word);
  }
  NpuRow row;
  for (const std::string& cell : split_at(text.substr(1, text.size() - 2), '|')) {
    std::vector<std::string>& words = row.emplace_back();
    for (const std::string_view word : words_of(cell)) {
      if (words.empty() || (!word.starts_with('/') && !words.back().ends_with('/')))
        words.emplace_back();
      words.back() += word;
    }
  }
  return row;
}

/// Adds the values under their titles. False if the row is not of that shape.
bool take_npu_row(const NpuRow& titles, const NpuRow& row,
                  std::map<std::string, std::string>& fields) {
  if (row.size() != titles.size()) return false;
  for (std::size_t cell = 0; cell < row.size(); ++cell) {
    const std::vector<std::string>& names = titles[cell];
    // A name may be empty, or several words.
    const bool named = !names.empty() && names.back() == "Name";
    const std::size_t single = names.size() - (named ? 1 : 0);
    if (named ? row[cell].size() < single : row[cell].size() != single) return false;
    for (std::size_t i = 0; i < single; ++i) fields[names[i]] = row[cell][i];
    if (named) fields["Name"] = joined(std::span(row[cell]).subspan(single), " ");
  }
  return true;
}

bool is_absent(std::string_view value) { return value.empty() || value == "-" || value == "NA"; }

std::pair<Count, Count> place_of(std::map<std::string, std::string>& fields) {
  return {whole_number(fields["NPU"]), whole_number(fields["Chip"]).value_or(0)};
}

}  // namespace

bool is_npu_smi_header(std::string_view line) {
  return trimmed(line).starts_with('|') && contains(line, "NPU") && contains(line, "Health");
}

void NpuSmiParser::add_chip(const Line& line, Fields chip) {
  const std::pair<Count, Count> place = place_of(chip);
  // A board with several chips numbers them across the machine too.
  Count index = whole_number(chip["Phy-ID"]);
  if (!index) index = whole_number(chip["Device"]);
  if (!index) index = place.first;
  if (!index || *index > largest_gpu_index || sample_.find_gpu(*index) != nullptr)
    index = sample_.gpus.empty() ? 0 : sample_.gpus.back().index + 1;
  if (*index > largest_gpu_index || !indices_.emplace(place, *index).second) {
    sample_.warn(at_line(line, "this chip is repeated, or one too many; left out"));
    return;
  }

  Gpu& gpu = sample_.gpu(*index);
  gpu.vendor = "huawei";
  gpu.name = (chip["Name"].starts_with("Ascend") ? "" : "Ascend ") + chip["Name"];
  if (!is_absent(chip["Bus-Id"])) gpu.pci_address = lower_case(chip["Bus-Id"]);
  if (!is_absent(chip["Health"])) gpu.driver_health = chip["Health"];
  const auto set = [&](Metric metric, const char* title, std::string_view value, double scale) {
    if (is_absent(value)) return;
    const std::optional<double> reading = number(value);
    if (reading && gpu.readings.set(metric, *reading * scale)) return;
    sample_.warn(at_line(line, title + (" cannot be " + in_quotes(chip[title]))));
  };
  for (const auto& [title, metric] : npu_readings) set(metric, title, chip[title], 1);
  // A chip has HBM or DDR, and shows "0 / 0" for the other.
  for (const char* title : {"HBM-Usage(MB)", "Memory-Usage(MB)"}) {
    const std::string_view usage = chip[title];
    if (is_absent(usage) || usage == "0" || usage == "0/0") continue;
    set(Metric::memory_used, title, before(usage, "/"), mib);
    set(Metric::memory_total, title, after(usage, "/"), mib);
    break;
  }
}

void NpuSmiParser::add_process(const Line& line, Fields fields) {
  const Count pid = whole_number(fields["Pid"]);
  const auto chip = indices_.find(place_of(fields));
  if (!pid || chip == indices_.end()) {
    sample_.warn(at_line(line, "this process names no chip of the sample; left out"));
    return;
  }
  Process& process = sample_.process(*pid);
  if (!fields["Name"].empty()) process.name = fields["Name"];
  if (process.use_of(chip->second) != nullptr) return;
  const Count size = whole_number(fields["Memory"]);
  const bool possible = size && *size <= largest_size_bytes / mib;
  process.gpus.push_back({chip->second, possible ? Count(*size * mib) : Count()});
}

std::optional<Snapshot> NpuSmiParser::add(const Line& line) {
  const std::string text(trimmed(with_plain_spaces(line.text)));
  if (!text.starts_with('|') || contains(text, "npu-smi ") || contains(text, "No running"))
    return {};
  const auto leave_out = [&] {
    first_row_.reset();
    sample_.warn(line.ended ? at_line(line, in_quotes(text) + " does not fit the header; left out")
                            : cut_line);
    return std::nullopt;
  };
  if (text.size() < 2 || !text.ends_with('|')) return leave_out();

  if (is_npu_smi_header(text)) {
    header_ = {split_npu_row(text, true)};
    in_processes_ = false;
    return sample_.gpus.empty() ? std::nullopt : std::optional(finish());
  }
  if (contains(text, "Process id")) {
    header_ = {split_npu_row(text, true)};
    in_processes_ = true;
    for (Gpu& gpu : sample_.gpus) gpu.lists_processes = true;
    return {};
  }
  if (header_.empty()) return leave_out();
  if (!in_processes_ && header_.size() == 1) {
    header_.push_back(split_npu_row(text, true));
    return {};
  }

  const Row row = split_npu_row(text, false);
  Fields fields;
  if (in_processes_) {
    if (!take_npu_row(header_[0], row, fields)) return leave_out();
    add_process(line, std::move(fields));
    return {};
  }
  // The two rows may have one shape. Only the first has a word, and no address, for the health.
  if (take_npu_row(header_[0], row, fields) && !contains(fields["Health"], ":") &&
      !is_absent(fields["Health"])) {
    if (first_row_) sample_.warn(at_line(line, "the chip above has no second row; left out"));
    first_row_ = std::move(fields);
  } else if (first_row_ && take_npu_row(header_[1], row, *first_row_)) {
    add_chip(line, std::move(*first_row_));
    first_row_.reset();
  } else {
    return leave_out();
  }
  return {};
}

Snapshot NpuSmiParser::finish() {
  if (std::exchange(first_row_, {})) sample_.warn("the last chip has no second row; left out");
  indices_.clear();
  return std::exchange(sample_, {});
}

}  // namespace memprof::top
