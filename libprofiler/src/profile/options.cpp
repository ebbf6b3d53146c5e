#include "profile/options.hpp"

#include <fmt/format.h>

namespace memprof {
namespace {

template <class T>
std::string typed(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return fmt::to_string(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value;
  } else {
    return value ? typed(*value) : "";
  }
}

template <class T>
std::vector<std::string> choices_for(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto names = spellings(value);
    return {names.begin(), names.end()};
  } else if constexpr (requires { value.has_value(); }) {
    return choices_for(typename T::value_type{});
  } else {
    return {};
  }
}

template <class T>
void parse_into(T& value, const std::string& text, const std::string& what) {
  if constexpr (std::is_enum_v<T>) {
    value = parse_name<T>(text, what);
  } else if constexpr (std::is_same_v<T, bool>) {
    const std::string word = lower_case(trimmed(text));
    if (!word.empty() && word != "true" && word != "false")
      throw InputError(fmt::format("{} is true or false, and not {}", what, in_quotes(text)));
    value = word != "false";
  } else if constexpr (std::is_same_v<T, double>) {
    value = parse_share(text, what);
  } else if constexpr (std::is_integral_v<T>) {
    value = parse_count(text, what);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = trimmed(text);
  } else {
    parse_into(value.emplace(), text, what);
  }
}

}  // namespace

std::string OptionText::flag() const { return "--" + joined(split_at(key, '_'), "-"); }

std::vector<OptionValue> values_of(const RunnerOptions& options) {
  std::vector<OptionValue> values;
  for_each_option(options, [&](const OptionText& text, const auto& field) {
    values.push_back({.text = text, .value = typed(field), .choices = choices_for(field)});
  });
  return values;
}

void set_option(RunnerOptions& options, std::string_view key, const std::string& value) {
  if (const std::size_t at = value.find('@'); key == "runtime" && at != std::string::npos) {
    set_option(options, key, value.substr(0, at));
    return set_option(options, "runtime_version",
                      value.substr(at + (value[at + 1] == 'v' ? 2 : 1)));
  }
  if (key == "gpu_layers" && (value == "all" || value == "-1")) return;
  for_each_option(options, [&](const OptionText& text, auto& field) {
    if (text.key == key) parse_into(field, value, text.noun != nullptr ? text.noun : text.flag());
  });
}

void check_owners(const RunnerOptions& options) {
  const auto check = [&](const std::string& flag, Runtime owner) {
    if (options.runtime != owner) throw InputError(flag + " is for --runtime " + name_of(owner));
  };
  for (const auto& [text, value, choices] : values_of(options)) {
    if (!value.empty()) check(text.flag(), text.runtime.value_or(options.runtime));
  }
  if (options.kv_dtype >= KvDtype::q8_0)
    check("--kv-dtype " + name_of(options.kv_dtype), Runtime::llama_cpp);
}

std::vector<std::string> unusual_options(const RunnerOptions& options) {
  const std::vector<OptionValue> chosen = values_of(options.resolved());
  const std::vector<OptionValue> plain = values_of(RunnerOptions{}.resolved());
  const std::vector<OptionValue> usual =
      values_of(RunnerOptions{.runtime = options.runtime}.resolved());
  std::vector<std::string> parts;
  for (const bool leading : {true, false}) {
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const auto& [text, value, choices] = chosen[i];
      if (text.assumption != nullptr && text.leads == leading &&
          (value != plain[i].value || value != usual[i].value))
        parts.push_back(fmt::format(fmt::runtime(text.assumption), value));
    }
  }
  return parts;
}

}  // namespace memprof
