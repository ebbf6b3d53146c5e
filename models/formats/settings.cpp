#include "models/formats/settings.hpp"

#include "base/json_fields.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

constexpr std::string_view text_suffix = "_text";
/// The one multimodal model whose text model has another family's name.
constexpr const char* mistral3 = "mistral3";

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

bool is_multimodal(const std::string& model_type) {
  return model_type == mistral3 || families().contains(model_type + std::string(text_suffix));
}

void check_model_type(const std::string& model_type, ReadFor purpose) {
  std::vector<std::string> known = {mistral3};
  for (const auto& [name, row] : families().items()) {
    if (purpose == ReadFor::decoder && row.contains("footprint_only")) continue;
    known.push_back(name);
    if (name.ends_with(text_suffix)) known.push_back(name.substr(0, name.rfind(text_suffix)));
  }
  if (std::ranges::count(known, model_type) > 0) return;
  std::ranges::sort(known);
  refuse_unsupported("model_type " + in_quotes(model_type), known);
}

Settings::Settings(Json config, const std::string& family, ReadFor purpose)
    : config_(std::move(config)), family_(family_row(family)), purpose_(purpose) {
  for (const auto& [key, fixed] : member(family_, "fixed").items()) {
    if (const Json& given = own(key); !given.is_null() && given != fixed)
      refuse_unsupported(fmt::format("{} {} in this family", key, excerpt(given)));
  }
}

const Json& Settings::own(const std::string& spelling) const {
  if (!spelling.starts_with('/')) return member(config_, spelling);
  const Json::json_pointer pointer(spelling);
  return config_.contains(pointer) ? config_[pointer] : member(config_, spelling);
}

std::string Settings::spelled(const std::string& key) const {
  const Json& alias = member(member(family_, "keys"), key);
  if (alias.is_null()) return key;
  // Where two spellings are synonyms, the config may use either. Where the family has a default
  // under both, they are different settings and only the alias counts.
  const bool distinct = family_["defaults"].contains(key) && family_["defaults"].contains(alias);
  if (distinct || !own(alias).is_null()) return alias;
  return config_.contains(key) || family_["defaults"].contains(key) ? key : std::string(alias);
}

const Json& Settings::value(const std::string& key) const {
  if (const Json& given = own(spelled(key)); !given.is_null()) return given;
  const Json& alias = member(member(family_, "keys"), key);
  const Json& defaults = family_["defaults"];
  return member(defaults, !alias.is_null() && defaults.contains(alias) ? std::string(alias) : key);
}

const Json& Settings::nullable(const std::string& key) const {
  const Json& alias = member(member(family_, "keys"), key);
  if (trait("footprint_only") && alias.is_string() && config_.contains(alias)) return own(alias);
  return config_.contains(key) ? config_[key] : value(key);
}

bool Settings::given(const std::string& key) const { return !own(spelled(key)).is_null(); }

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

std::int64_t Settings::amount(const std::string& key, std::int64_t limit) const {
  return value(key).is_null() || value(key) == 0 ? 0 : count(key, limit);
}

const Json& Settings::of_layer(const std::string& key, std::int64_t layer) const {
  const Json& list = value(key);
  if (list.is_null()) return list;
  if (!list.is_array() || layer >= std::ssize(list))
    throw InputError(spelled(key) + " must be a list with an entry for each layer");
  return list[layer];
}

std::optional<bool> Settings::marks(const char* mark, std::int64_t layer) const {
  for (const auto& [key, entries] : member(member(family_, "lists"), mark).items()) {
    if (!value(key).is_array() || value(key).empty()) continue;
    const Json& entry = of_layer(key, layer);
    if (std::find(entries.begin(), entries.end(), entry) == entries.end())
      refuse_unsupported(fmt::format("{} in {} in this family", excerpt(entry), key));
    return entry != entries[0];
  }
  return std::nullopt;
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
