// A config.json, read through its family's row in families.json.
//
// A row has the family's "defaults" for absent keys, the "keys" that it spells differently, its
// modules' "names", and traits. A yes-or-no trait is true, false, or the config key that decides.
// A row is "like" another, whose entries it overrides, or with null removes.
//
// A "footprint_only" family is one that the built-in decoder lacks. Its row may also spell a key as
// a JSON pointer, name the "lists" that mark each layer, and give the "fixed" settings that it is
// known with and no other.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace memprof {

/// Who a config is read for. Rules need only a footprint, so they take more models.
enum class ReadFor : std::uint8_t { decoder, rules };

/// Every reader throws InputError, naming the key, for a value of the wrong kind or size.
class Settings {
 public:
  /// `family` must be known. Throws UnsupportedModel for a "fixed" setting that differs.
  Settings(Json config, const std::string& family, ReadFor purpose);

  bool is_for_decoder() const { return purpose_ == ReadFor::decoder; }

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

  /// From 0 to `limit`. Absent is 0.
  std::int64_t amount(const std::string& key, std::int64_t limit) const;
  /// That layer's entry in the list under `key`, which may go on to the layers that predict further
  /// tokens. Null if there is no list.
  const Json& of_layer(const std::string& key, std::int64_t layer) const;
  /// Whether the layer has that mark, if the config has one of the family's "lists" for it. Each
  /// gives the entry for no, and then those for yes.
  std::optional<bool> marks(const char* mark, std::int64_t layer) const;

  bool trait(const char* name) const;
  std::string choice(const char* name) const;
  /// Empty when the family has no such module.
  std::string name(const char* module) const;
  std::vector<std::string> names(const char* modules) const;

 private:
  /// The spelling of `key` that the config uses, or else the family's.
  std::string spelled(const std::string& key) const;
  const Json& own(const std::string& spelling) const;

  Json config_;
  Json family_;
  ReadFor purpose_;
};

/// Throws UnsupportedModel for a model_type that has no family for that purpose.
void check_model_type(const std::string& model_type, ReadFor purpose);

/// Whether its decoder is under text_config, and of the family that has "_text" after its name.
bool is_multimodal(const std::string& model_type);

std::int64_t read_count(const Json& value, const std::string& key, std::int64_t limit);
double read_positive(const Json& value, const std::string& key);

/// Throws UnsupportedModel: the decoder does not implement `what`.
[[noreturn]] void refuse_unsupported(const std::string& what,
                                     const std::vector<std::string>& known = {});

}  // namespace memprof
