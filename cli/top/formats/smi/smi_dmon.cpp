#include "cli/top/formats/smi/smi_dmon.hpp"

#include <algorithm>
#include <map>

#include "base/cells.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

/// Empty for a column that memprof does not read.
std::string query_field_of(const std::string& title) {
  static const std::map<std::string, std::string> fields = {{"gpu", "index"},
                                                            {"pwr", "power.draw"},
                                                            {"temp", "temperature.gpu"},
                                                            {"gtemp", "temperature.gpu"},
                                                            {"mtemp", "temperature.memory"},
                                                            {"sm", "utilization.gpu"},
                                                            {"mem", "utilization.memory"},
                                                            {"enc", "utilization.encoder"},
                                                            {"dec", "utilization.decoder"},
                                                            {"mclk", "clocks.mem"},
                                                            {"pclk", "clocks.sm"},
                                                            {"fb", "memory.used"},
                                                            // With -o DT.
                                                            {"date", "timestamp"}};
  const auto found = fields.find(title);
  return found != fields.end() ? found->second : "";
}

std::vector<std::string> titles_of(std::string_view header) {
  const std::string text = lower_case(after(header, "#"));
  const std::vector<std::string_view> words = words_of(text);
  return {words.begin(), words.end()};
}

}  // namespace

bool is_smi_dmon_header(std::string_view line) {
  std::vector<std::string> titles = titles_of(line);
  std::erase_if(titles,
                [](const std::string& title) { return title == "date" || title == "time"; });
  // pmon's header goes on with "pid".
  return trimmed(line).starts_with('#') && titles.size() > 1 && titles[0] == "gpu" &&
         !query_field_of(titles[1]).empty();
}

std::optional<Snapshot> SmiDmonParser::add(const Line& line) {
  const std::string text = with_plain_spaces(line.text);
  const bool is_header = is_smi_dmon_header(text);
  if (is_header) titles_ = titles_of(text);
  const std::vector<std::string_view> words = words_of(text);
  // The second header has the units.
  if (!is_header && (words.empty() || words[0].starts_with('#'))) return {};
  if (!is_header && words.size() != titles_.size()) return csv_.add(line);

  std::vector<std::string> cells;
  for (std::size_t i = 0; i < titles_.size(); ++i) {
    const std::string field = query_field_of(titles_[i]);
    const bool has_time = i + 1 < titles_.size() && titles_[i + 1] == "time";
    if (field.empty() || (titles_[i] == "date" && !has_time)) continue;
    if (is_header) {
      cells.push_back(field);
    } else if (titles_[i] == "date") {
      // From "20250613 00:27:52".
      std::string day(words[i]);
      if (day.size() == std::string_view("YYYYMMDD").size()) day.insert(6, "/").insert(4, "/");
      cells.push_back(day + ' ' + std::string(words[i + 1]));
    } else {
      cells.emplace_back(words[i] == "-" ? "[N/A]" : words[i]);
    }
  }
  const std::string row = joined(cells);
  return csv_.add({.text = row, .number = line.number, .ended = line.ended});
}

}  // namespace memprof::top
