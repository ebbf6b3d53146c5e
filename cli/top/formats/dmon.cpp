#include "cli/top/formats/dmon.hpp"

#include <algorithm>
#include <utility>

#include "base/cells.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {

bool is_dmon_header(std::string_view line) {
  line = trimmed(line);
  return line.starts_with('#') && trimmed(line.substr(1)).starts_with("Entity");
}

void DmonParser::read_header(std::string_view text) {
  const std::vector<std::string_view> names = words_of(after(text, "Entity"));
  columns_.clear();
  for (const std::string_view name : names) {
    const bool by_place = names.size() == asked_.size();
    columns_.push_back({.field = by_place ? asked_[columns_.size()] : find_dcgm_field(name),
                        .name = std::string(name),
                        .offset = static_cast<std::size_t>(name.data() - text.data())});
  }
  if (std::ranges::none_of(columns_,
                           [](const Column& column) { return column.field != nullptr; })) {
    sample_.warn("the header " + in_quotes(text) + " names no field that memprof reads");
  }
}

/// One for each column, or none when they cannot be told apart.
std::vector<std::string_view> DmonParser::cells_of(std::string_view text) const {
  std::vector<std::string_view> words = words_of(text);
  words.erase(words.begin(), words.begin() + 2);
  if (words.size() == columns_.size()) return words;
  // A cell is empty or has spaces. Only its place under the header can then say which is which.
  std::vector<std::string_view> cells(columns_.size());
  bool in_unused_column = false;
  for (const std::string_view word : words) {
    const auto offset = static_cast<std::size_t>(word.data() - text.data());
    const auto column = std::ranges::find(columns_, offset, &Column::offset);
    if (column != columns_.end()) {
      cells[column - columns_.begin()] = word;
      in_unused_column = column->field == nullptr;
    } else if (!in_unused_column) {
      return {};
    }
  }
  return cells;
}

std::optional<Snapshot> DmonParser::add(const Line& line) {
  const std::string text = with_plain_spaces(line.text);
  if (is_dmon_header(text)) {
    read_header(text);
    return {};
  }
  const std::vector<std::string_view> words = words_of(text);
  // The second header, of units, starts with "ID" or "Id".
  if (words.empty() || lower_case(words[0]) == "id" || words[0].starts_with('#')) return {};
  if (words[0] == "GPU-CI") {
    sample_.warn("rows for MIG's compute instances are left out");
    return {};
  }
  const bool is_instance = words[0] == "GPU-I";
  const Count index =
      words.size() > 2 && (is_instance || words[0] == "GPU") ? whole_number(words[1]) : Count();
  const std::vector<std::string_view> cells =
      index ? cells_of(line.text) : std::vector<std::string_view>();
  if (!line.ended && (cells.empty() || looks_cut(cells.back(), last_cell_))) {
    sample_.warn(cut_line);
    return {};
  }
  if (!index || *index > largest_gpu_index || cells.empty()) {
    sample_.warn(at_line(line, in_quotes(line.text) + " does not fit the header; left out"));
    return {};
  }

  std::optional<Snapshot> done;
  const auto is_this = [&](const auto& at) { return at.second.id == *index; };
  if (is_instance ? std::ranges::any_of(instances_, is_this) : sample_.find_gpu(*index) != nullptr)
    done = finish();
  if (!line.ended) sample_.warn(unended_line);
  last_cell_ = cells.back();
  if (is_instance) {
    instances_.emplace_back(last_card_, Instance{.id = *index});
  } else {
    last_card_ = sample_.gpu(*index).index;
  }
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (columns_[i].field == nullptr || cells[i].empty() || cells[i] == "N/A") continue;
    const std::optional<double> value = number(cells[i]);
    const auto set = [&](auto& part) { return set_dcgm_value(part, *columns_[i].field, *value); };
    if (value && (is_instance ? set(instances_.back().second) : set(sample_.gpu(*index)))) continue;
    sample_.warn(at_line(line, columns_[i].name + " cannot be " + in_quotes(cells[i])));
  }
  return done;
}

Snapshot DmonParser::finish() {
  if (!instances_.empty() && sample_.gpus.size() != 1) {
    sample_.warn(sample_.gpus.empty()
                     ? "dmon does not say which card a MIG instance is on; all are put under GPU 0"
                     : "dmon does not say which card a MIG instance is on; each is put under the "
                       "card above it");
  }
  const std::int64_t first_card = sample_.gpus.empty() ? 0 : sample_.gpus[0].index;
  for (const auto& [card, instance] : std::exchange(instances_, {}))
    sample_.gpu(card < 0 ? first_card : card).instance(instance.id) = instance;
  last_card_ = -1;
  return std::exchange(sample_, {});
}

}  // namespace memprof::top
