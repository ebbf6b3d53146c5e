// Reads the settings of a quantization_config, and refuses by name what it does not know.
#pragma once

#include "base/json_fields.hpp"
#include "models/formats/quantization/quantization_schemes.hpp"
#include "models/formats/settings.hpp"

namespace memprof::quantization {

inline constexpr std::int64_t largest_group = 1 << 20;
inline constexpr std::size_t most_patterns = 4096;

/// One object of a quantization_config.
struct Options {
  const Json& json;
  std::string path;

  const Json& operator[](const char* key) const { return member(json, key); }
  std::string name(const std::string& key) const { return path + "." + printable(key); }
  Options under(const std::string& key) const {
    return {.json = member(json, key), .path = name(key)};
  }

  [[noreturn]] void refuse(const std::string& key) const {
    refuse_unsupported(fmt::format("{} {}", name(key), excerpt(member(json, key))));
  }
  /// Refuses any other key that is set. `known` is apart by spaces.
  void allow(std::string_view known) const {
    if (!json.is_object()) throw InputError(path + " must be an object, not " + excerpt(json));
    const std::vector<std::string> keys = split_at(known, ' ');
    for (const auto& [key, value] : json.items()) {
      const bool set = !value.empty() && value != false;
      if (set && key != "quant_method" && std::ranges::count(keys, key) == 0) refuse(key);
    }
  }
  /// In lower case. The first of `choices`, which are apart by spaces, is the default.
  std::string choice(const char* key, std::string_view choices) const {
    const std::vector<std::string> all = split_at(choices, ' ');
    if ((*this)[key].is_null()) return all[0];
    std::string value = lower_case(from_json_value<std::string>((*this)[key], name(key)));
    if (std::ranges::count(all, value) == 0) refuse(key);
    return value;
  }
  bool flag(const char* key, bool absent = false) const {
    return (*this)[key].is_null() ? absent : from_json_value<bool>((*this)[key], name(key));
  }
  std::int64_t bits(const char* key, std::initializer_list<std::int64_t> choices) const {
    const std::int64_t value = read_count((*this)[key], name(key), 64);
    if (std::ranges::count(choices, value) == 0) refuse(key);
    return value;
  }
  /// 0 for a whole row.
  std::int64_t group_size() const {
    const Json& size = (*this)["group_size"];
    if (size.is_null()) return 128;
    return size == -1 ? 0 : read_count(size, name("group_size"), largest_group);
  }
  void read_block(const char* key, Storage& storage) const {
    const Json& block = (*this)[key];
    if (!block.is_array() || block.size() != 2) refuse(key);
    storage.block_rows = read_count(block[0], name(key), largest_group);
    storage.block_columns = read_count(block[1], name(key), largest_group);
  }
  std::vector<std::string> texts(const char* key) const {
    if ((*this)[key].is_null()) return {};
    if ((*this)[key].size() > most_patterns) {
      refuse_unsupported(fmt::format("more than {} entries in {}", most_patterns, name(key)));
    }
    return from_json_value<std::vector<std::string>>((*this)[key], name(key));
  }
  void skip(const char* key, PatternKind kind, Scheme& scheme) const {
    for (const std::string& text : texts(key)) scheme.skipped.push_back(module_pattern(text, kind));
  }
};

inline constexpr Storage mxfp4_storage = {
    .layout = Layout::mxfp4, .bits = 4, .block_rows = 1, .block_columns = 32};

}  // namespace memprof::quantization
