// A config.json, read through its family's row in families.json.
//
// A row has the family's "defaults" for absent keys, the "keys" that it spells differently, its
// modules' "names", and traits. A yes-or-no trait is true, false, or the config key that decides.
// A row is "like" another, whose entries it overrides, or with null removes.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace memprof {

/// Every reader throws InputError, naming the key, for a value of the wrong kind or size.
class Settings {
 public:
  /// Throws UnsupportedModel for a model_type with no family.
  Settings(Json config, const std::string& model_type);

  /// The config's value, or else the family's default. Null counts as absent.
  const Json& value(const std::string& key) const;
  /// As `value`, but a null in the config means "none" and hides the default.
  const Json& nullable(const std::string& key) const;
  bool given(const std::string& key) const;
  bool has_default(const std::string& key) const;

  /// From 1 to `limit`.
  std::int64_t count(const std::string& key, std::int64_t limit) const;
  std::optional<std::int64_t> optional_count(const std::string& key, std::int64_t limit) const;
  /// Above 0.
  double number(const std::string& key) const;
  bool flag(const std::string& key) const;

  bool trait(const char* name) const;
  std::string choice(const char* name) const;
  /// Empty when the family has no such module.
  std::string name(const char* module) const;
  std::vector<std::string> names(const char* modules) const;

 private:
  /// The spelling of `key` that the config uses, or else the family's.
  std::string spelled(const std::string& key) const;

  Json config_;
  Json family_;
};

/// Whether its decoder is under text_config, and of the family that has "_text" after its name.
bool is_multimodal(std::string_view model_type);

std::int64_t read_count(const Json& value, const std::string& key, std::int64_t limit);
double read_positive(const Json& value, const std::string& key);

/// Throws UnsupportedModel: the decoder does not implement `what`.
[[noreturn]] void refuse_unsupported(const std::string& what,
                                     const std::vector<std::string>& known = {});

}  // namespace memprof
