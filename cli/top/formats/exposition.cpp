#include "cli/top/formats/exposition.hpp"

#include <utility>

#include "base/text.hpp"
#include "cli/top/formats/dcgm_fields.hpp"
#include "cli/top/formats/scan.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

/// `rest` starts after an opening quote, and is left after the closing one.
Text take_quoted(std::string_view& rest) {
  std::string value;
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if (rest[i] == '"') {
      rest.remove_prefix(i + 1);
      return value;
    }
    const bool escaped = rest[i] == '\\' && i + 1 < rest.size();
    if (escaped) ++i;
    value += escaped && rest[i] == 'n' ? '\n' : rest[i];
  }
  return {};
}

/// `rest` starts after an opening brace, and is left after the closing one.
bool take_labels(std::string_view& rest, Series& series) {
  while (!(rest = trimmed(rest)).starts_with('}')) {
    const std::string key(trimmed(before(rest, "=")));
    rest = trimmed(after(rest, "="));
    if (!rest.starts_with('"')) return false;
    rest.remove_prefix(1);
    Text value = take_quoted(rest);
    if (!value) return false;
    series.labels[key] = std::move(*value);
    rest = trimmed(rest);
    if (rest.starts_with(',')) rest.remove_prefix(1);
  }
  rest.remove_prefix(1);
  return true;
}

/// A MIG instance has its own memory and activity, and repeats the card's other readings.
bool belongs_to_instance(const DcgmField& field) {
  return field.is_profiling() || field.names.starts_with("DEV_FB_");
}

}  // namespace

Text Series::label(const std::string& key) const {
  const auto found = labels.find(key);
  return found == labels.end() || found->second.empty() ? Text() : Text(found->second);
}

std::optional<Series> parse_series(std::string_view line) {
  line = trimmed(line);
  const std::size_t name_end = line.find_first_of("{ \t");
  if (line.starts_with('#') || name_end == std::string_view::npos) return {};
  Series series{.name = std::string(line.substr(0, name_end))};
  std::string_view rest = trimmed(line.substr(name_end));
  if (rest.starts_with('{')) {
    rest.remove_prefix(1);
    if (!take_labels(rest, series)) return {};
  }
  // A timestamp may follow the value.
  const std::vector<std::string_view> words = words_of(rest);
  if (words.empty() || words.size() > 2) return {};
  series.value = number(words[0]);
  if (!series.value && words[0] != "NaN" && !words[0].ends_with("Inf")) return {};
  return series;
}

std::optional<Snapshot> ExporterParser::add(const Line& line) {
  const std::string_view text = trimmed(line.text);
  if (!text.starts_with("DCGM_FI_")) return {};
  if (!line.ended) {
    sample_.warn("the last line has no ending, so it may be cut short; it was left out");
    return {};
  }
  const std::optional<Series> series = parse_series(text);
  if (!series) {
    sample_.warn(at_line(line, in_quotes(text) + " is not a metric; left out"));
    return {};
  }
  const DcgmField* field = find_dcgm_field(series->name);
  if (field == nullptr) return {};
  const Count index = whole_number(series->label("gpu").value_or(""));
  if (!index || *index > largest_gpu_index) {
    sample_.warn(at_line(line, series->name + " has no GPU index in a gpu label; left out"));
    return {};
  }

  std::optional<Snapshot> done;
  const std::string identity(text.substr(0, text.rfind('}')));
  if (seen_.contains(identity)) done = finish();
  seen_.insert(identity);

  Gpu& gpu = sample_.gpu(*index);
  if (const Text uuid = series->label("UUID")) {
    if (gpu.uuid && gpu.uuid != uuid) {
      throw InputError(at_line(line, "two cards are both GPU " + std::to_string(*index) +
                                         "; give the scrape of one host"));
    }
    gpu.uuid = uuid;
  }
  if (const Text name = series->label("modelName")) gpu.name = name;
  const Count id = whole_number(series->label("GPU_I_ID").value_or(""));
  if (id) gpu.instance(*id).profile = series->label("GPU_I_PROFILE");
  if (!series->value) return done;
  const bool possible = id && belongs_to_instance(*field)
                            ? set_dcgm_value(gpu.instance(*id), *field, *series->value)
                            : set_dcgm_value(gpu, *field, *series->value);
  if (!possible) sample_.warn(at_line(line, series->name + " is out of range; left out"));
  return done;
}

Snapshot ExporterParser::finish() {
  seen_.clear();
  return std::exchange(sample_, {});
}

}  // namespace memprof::top
