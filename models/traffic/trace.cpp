#include "models/traffic/trace.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "base/cells.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"
#include "models/traffic/arrivals.hpp"

namespace memprof::traffic {
namespace {

constexpr int most_rows_above_titles = 20;
constexpr std::size_t longest_title_line = 1 << 16;
constexpr std::int64_t most_tokens = 1'000'000'000;

/// Anthropic's input_tokens leave out the cached parts of a prompt.
enum Field : std::uint8_t { prompt, reply, cache_read, cache_written, requests, time, fields };

struct Meaning {
  Field field;
  std::optional<double> unit_s;
  bool lacks_cached = false;
};

/// By each title's letters, in lower case.
std::map<std::string, Meaning> known_titles() {
  std::map<std::string, Meaning> titles = {{"isl", {prompt}},
                                           {"osl", {reply}},
                                           {"tokensin", {prompt}},
                                           {"tokensout", {reply}},
                                           {"cachereadinputtokens", {cache_read}},
                                           {"cachecreationinputtokens", {cache_written}}};
  for (const auto& [field, nouns] :
       {std::pair(prompt, "prompt input context request prefill"),
        std::pair(reply,
                  "completion output generated generation response decode reply new candidates")}) {
    for (const std::string& noun : split_at(nouns, ' ')) {
      for (const std::string& title : {noun + "tokens", noun + "tokencount", "tokens" + noun,
                                       "num" + noun + "tokens", noun + "sequencelength"})
        titles[title] = {field};
    }
  }
  titles["inputtokens"].lacks_cached = true;
  for (const char* title : {"requests", "numrequests", "nummodelrequests", "requestcount"})
    titles[title] = {requests};
  for (const char* length : {"length", "len"}) {
    titles[std::string("input") + length] = titles[std::string("prompt") + length] = {prompt};
    titles[std::string("output") + length] = {reply};
  }
  for (const std::string& noun : split_at("timestamp time ts datetime created createdat arrival "
                                          "arrivaltime arrivedat starttime",
                                          ' ')) {
    titles[noun] = titles[noun + "utc"] = {time};
    titles[noun + "s"] = titles[noun + "sec"] = titles[noun + "seconds"] = {time, 1};
    titles[noun + "ms"] = {time, 1e-3};
    titles[noun + "us"] = {time, 1e-6};
    titles[noun + "ns"] = {time, 1e-9};
  }
  return titles;
}

/// A nested field's title may have its parents' before a dot. Null for one that is not read.
const Meaning* meaning_of(std::string_view title) {
  static const auto titles = known_titles();
  std::string letters = lower_case(title.substr(title.rfind('.') + 1));
  std::erase_if(letters, [](char c) { return c < 'a' || c > 'z'; });
  const auto found = titles.find(letters);
  return found != titles.end() ? &found->second : nullptr;
}

/// One request's fields, as they are written.
struct Record {
  std::array<std::optional<std::string>, fields> texts;
  std::optional<double> unit_s;

  bool lacks_cached = false;

  /// Of several times the first counts, unless only a later one is a date: it may be a duration.
  void set(const Meaning& meaning, std::string text) {
    auto& held = texts.at(meaning.field);
    if (held && meaning.field != time && *held != text)
      throw InputError("two of its fields give one length, and they differ");
    if (held && (meaning.field != time || calendar_seconds(*held) || !calendar_seconds(text)))
      return;
    held = std::move(text);
    lacks_cached |= meaning.lacks_cached;
    if (meaning.field == time) unit_s = meaning.unit_s;
  }
  bool has_lengths() const { return texts[prompt] && texts[reply]; }
};

/// 0 where it is blank. pandas writes 512.0 in a column that has blanks.
std::int64_t tokens_in(std::string_view text, bool groups_by_comma) {
  if (text.empty() || text == "NaN" || text == "NULL" || text == "null") return 0;
  std::string digits(
      text.substr(0, text.size() - (text.ends_with(".0") || text.ends_with(",0") ? 2 : 0)));
  if (groups_by_comma && digits.size() > 4 && digits[digits.size() - 4] == ',')
    std::erase(digits, ',');
  std::int64_t count = -1;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, count).ptr != end || count < 0 || count > most_tokens)
    throw InputError(in_quotes(text) + " is not a whole number of tokens");
  return count;
}

class Reader {
 public:
  Trace read(std::string_view text) {
    const std::string_view start = trimmed(text).substr(0, 1);
    if (start == "[") {
      for (const Json& object : parse_json(text)) {
        ++row;
        add_object(object);
      }
    } else if (start == "{") {
      read_lines(text);
    } else {
      read_table(text);
    }
    row = 0;
    if (trace_.requests.empty()) {
      throw InputError(
          "it has no request with both a prompt's and a reply's length, under titles such as "
          "prompt_tokens and completion_tokens");
    }
    trace_.requests_per_s = arrivals_.busiest_rate();
    trace_.no_rate = arrivals_.problem();
    return std::move(trace_);
  }

  /// The one that is being read, from 1.
  std::int64_t row = 0;

 private:
  void add(const Record& record, bool groups_by_comma) {
    const auto count = [&](Field field) {
      return tokens_in(record.texts.at(field).value_or(""), groups_by_comma);
    };
    if (count(requests) > 1)
      throw InputError("it adds up several requests, and a trace has one in each row");
    const std::int64_t cached = record.lacks_cached ? count(cache_read) + count(cache_written) : 0;
    const Lengths lengths{count(prompt) + cached, count(reply)};
    const std::string when = record.texts[time].value_or("");
    const bool is_whole = lengths.prompt > 0 && lengths.reply > 0;
    // A streamed reply's lengths are often not logged, though it was served.
    if (is_whole || (lengths.tokens() == 0 && calendar_seconds(when)))
      arrivals_.add(when, record.unit_s);
    if (is_whole) return trace_.requests.push_back(lengths);
    ++trace_.skipped;
  }

  /// An object's own fields come before those of the objects within it.
  static void gather(const Json& object, Record& record) {
    for (const auto& [key, value] : object.items()) {
      const Meaning* meaning = value.is_string() || value.is_number() ? meaning_of(key) : nullptr;
      if (meaning != nullptr)
        record.set(*meaning, value.is_string() ? value.get<std::string>() : value.dump());
    }
    for (const Json& value : object) {
      if (value.is_object() && !(record.has_lengths() && record.texts[time])) gather(value, record);
    }
  }

  void add_object(const Json& object) {
    if (!object.is_object()) throw InputError("it is not a JSON object");
    Record record;
    gather(object, record);
    // Mooncake's.
    if (object.contains("hash_ids")) record.unit_s = record.unit_s.value_or(1e-3);
    add(record, false);
  }

  void read_lines(std::string_view text) {
    while (!text.empty()) {
      const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
      text.remove_prefix(line.size());
      text.remove_prefix(text.starts_with("\r\n") ? 2 : text.empty() ? 0 : 1);
      ++row;
      if (!trimmed(line).empty()) add_object(parse_json(line));
    }
  }

  void read_table(std::string_view text) {
    for (; row < most_rows_above_titles && !text.empty(); take_row(text, ',')) {
      ++row;
      for (const char separator : {',', ';', '\t'}) {
        std::string_view head = text.substr(0, longest_title_line);
        const Cells titles = take_row(head, separator);
        const auto has = [&](Field field) {
          return std::ranges::any_of(titles, [&](const std::string& title) {
            return meaning_of(title) != nullptr && meaning_of(title)->field == field;
          });
        };
        if (!has(prompt) || !has(reply)) continue;
        take_row(text, separator);
        return read_rows(text, separator, titles);
      }
    }
  }

  void read_rows(std::string_view text, char separator, const Cells& titles) {
    std::vector<const Meaning*> meanings;
    std::ranges::transform(titles, std::back_inserter(meanings), meaning_of);
    // BurstGPT's and Vidur's.
    const bool counts_seconds =
        std::ranges::count(titles, "Request tokens") + std::ranges::count(titles, "arrived_at") > 0;
    while (!text.empty()) {
      ++row;
      Cells cells = take_row(text, separator);
      if (cells == titles || joined(cells, "").empty()) continue;
      while (cells.size() > titles.size() && cells.back().empty()) cells.pop_back();
      if (cells.size() > titles.size()) throw InputError("it has more cells than there are titles");
      Record record;
      for (std::size_t i = 0; i < cells.size(); ++i) {
        if (meanings[i] != nullptr) record.set(*meanings[i], std::move(cells[i]));
      }
      if (counts_seconds) record.unit_s = record.unit_s.value_or(1);
      add(record, separator != ';');
    }
  }

  Trace trace_;
  Arrivals arrivals_;
};

}  // namespace

Trace read_trace(std::string_view text, const std::string& source) {
  Reader reader;
  try {
    return reader.read(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}{}: {}", source,
                                 reader.row > 0 ? fmt::format(", row {}", reader.row) : "",
                                 error.what()));
  }
}

}  // namespace memprof::traffic
