#include "models/formats/settings.hpp"

#include "base/json_fields.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

constexpr std::array<std::string_view, 8> multimodal_types = {
    "gemma3",  "gemma4",      "mistral3", "qwen2_5_vl",
    "qwen3_5", "qwen3_5_moe", "qwen3_vl", "qwen3_vl_moe"};

const Json& families() {
  static const Json table = parse_json(
#include "embedded/families.json.inc"
  );
  return table;
}

Json family_row(const std::string& model_type) {
  const Json& row = families().at(model_type);
  if (!row.contains("like")) return row;
  Json merged = family_row(row["like"]);
  merged.merge_patch(row);
  return merged;
}

}  // namespace

std::int64_t read_count(const Json& value, const std::string& key, std::int64_t limit) {
  if (value.is_null()) throw InputError(key + " is missing");
  const auto count = from_json_value<std::int64_t>(value, key);
  if (count < 1 || count > limit) {
    throw InputError(fmt::format("{} is {}, and must be from 1 to {}", key, count, limit));
  }
  return count;
}

double read_positive(const Json& value, const std::string& key) {
  if (value.is_null()) throw InputError(key + " is missing");
  const auto number = from_json_value<double>(value, key);
  if (number <= 0) throw InputError(fmt::format("{} is {}, and must be above 0", key, number));
  return number;
}

void refuse_unsupported(const std::string& what, const std::vector<std::string>& known) {
  const std::string reason = "memprof does not implement " + what;
  throw UnsupportedModel(reason, known.empty() ? "" : " (it has " + joined(known) + ")");
}

bool is_multimodal(std::string_view model_type) {
  return std::ranges::count(multimodal_types, model_type) > 0;
}

Settings::Settings(Json config, const std::string& model_type) : config_(std::move(config)) {
  if (!families().contains(model_type)) {
    std::vector<std::string> known(multimodal_types.begin(), multimodal_types.end());
    for (const auto& family : families().items()) known.push_back(family.key());
    std::ranges::sort(known);
    refuse_unsupported("model_type " + in_quotes(model_type), known);
  }
  family_ = family_row(model_type);
}

std::string Settings::spelled(const std::string& key) const {
  const Json& alias = member(member(family_, "keys"), key);
  if (alias.is_null()) return key;
  // Where two spellings are synonyms, the config may use either. Where the family has a default
  // under both, they are different settings and only the alias counts.
  const bool distinct = family_["defaults"].contains(key) && family_["defaults"].contains(alias);
  if (distinct || !member(config_, alias).is_null()) return alias;
  return config_.contains(key) || family_["defaults"].contains(key) ? key : std::string(alias);
}

const Json& Settings::value(const std::string& key) const {
  const Json& own = member(config_, spelled(key));
  if (!own.is_null()) return own;
  const Json& alias = member(member(family_, "keys"), key);
  const Json& defaults = family_["defaults"];
  return member(defaults, !alias.is_null() && defaults.contains(alias) ? std::string(alias) : key);
}

const Json& Settings::nullable(const std::string& key) const {
  return config_.contains(key) ? config_[key] : value(key);
}

bool Settings::given(const std::string& key) const {
  return !member(config_, spelled(key)).is_null();
}

bool Settings::has_default(const std::string& key) const {
  return family_["defaults"].contains(key);
}

std::int64_t Settings::count(const std::string& key, std::int64_t limit) const {
  return read_count(value(key), spelled(key), limit);
}

std::optional<std::int64_t> Settings::optional_count(const std::string& key,
                                                     std::int64_t limit) const {
  if (value(key).is_null()) return std::nullopt;
  return count(key, limit);
}

double Settings::number(const std::string& key) const {
  return read_positive(value(key), spelled(key));
}

bool Settings::flag(const std::string& key) const {
  return !value(key).is_null() && from_json_value<bool>(value(key), key);
}

bool Settings::trait(const char* name) const {
  const Json& trait = member(family_, name);
  return trait.is_string() ? flag(trait) : trait == true;
}

std::string Settings::choice(const char* name) const { return family_.at(name); }

std::string Settings::name(const char* module) const { return family_["names"].value(module, ""); }

std::vector<std::string> Settings::names(const char* modules) const {
  return family_["names"].value(modules, std::vector<std::string>{});
}

}  // namespace memprof
