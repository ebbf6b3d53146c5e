// The options of a Request, a row each. The rows make the flags of `run` and `fit`, the fields of
// `serve`, the CSV's columns and what a report says that it assumes.
#pragma once

#include "base/units.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/names.hpp"

namespace memprof {

struct OptionText {
  /// In JSON and CSV. Its flag has dashes for the underscores.
  const char* key;
  /// For --help. Without help, each command words its own; without a value, it is a switch.
  const char* value = nullptr;
  const char* help = nullptr;
  /// For a report, where {} is the value. Null if the report says it elsewhere.
  const char* assumption = nullptr;
  /// A report names these first.
  bool leads = false;

  /// Other programs' names for its flag, each after a comma.
  const char* synonyms = "";

  std::string flag() const;
};

/// The first release's rows. In a CSV, those after them follow all of its columns.
inline constexpr std::size_t first_options = 7;

struct OptionValue {
  const OptionText& text;
  /// As it is typed. Empty when unset.
  std::string value;
  /// For an enumeration.
  std::vector<std::string> choices;
};
std::vector<OptionValue> values_of(const RunnerOptions& options);

/// Sets the option that has `key`. Throws InputError.
void set_option(RunnerOptions& options, std::string_view key, const std::string& value);

/// One of the engine's own settings. The count is unset where it is a word, such as "auto".
std::string setting_of(const RunnerOptions& options, const std::string& key);
std::optional<std::int64_t> counted_setting(const RunnerOptions& options, const std::string& key);

struct GivenFlag {
  std::string flag;
  /// Empty for one that is not a choice among words.
  std::string value;

  std::string text() const { return value.empty() ? flag : flag + " " + value; }
};
/// `takes` lists flags, apart by spaces; one that ends in =VALUE is taken with that value alone.
bool is_taken(const GivenFlag& given, std::string_view takes);
/// Of the flags that would make `request`.
std::optional<GivenFlag> first_not_taken(const Request& request, std::string_view takes);
/// By every runtime.
inline constexpr const char* always_taken = "--runtime --context --batch ";
/// Their keys.
std::vector<std::string> runtimes_taking(const GivenFlag& given);
/// Says that `runtime` does not take it, and which do.
std::string refusal_of(const GivenFlag& given, const RuntimeModule& runtime);

template <class T>
std::vector<T> without_repeats(const std::vector<T>& values) {
  std::vector<T> result;
  for (const T& value : values) {
    if (std::ranges::find(result, value) == result.end()) result.push_back(value);
  }
  return result;
}

/// In words: those that differ from memprof's defaults, or from their runtime's; and its settings.
std::vector<std::string> unusual_options(const RunnerOptions& options);

}  // namespace memprof
