#include "models/runtimes/command_line.hpp"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/regex.hpp"
#include "models/runtimes/flag_row.hpp"
#include "models/runtimes/options.hpp"

namespace memprof {

namespace {

using Effect = FlagRow::Effect;
using Values = FlagRow::Values;

/// A longer value is no number.
constexpr std::size_t longest_number = 30;

/// argparse's rule, which leaves negative numbers and texts with a space as values.
bool looks_like_flag(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(word[1]) == 0 &&
         word.find(' ') >= word.find('=');
}

bool is_on(const std::string& value) {
  return std::ranges::count(std::array{"1", "true", "on", "enabled"}, lower_case(trimmed(value))) >
         0;
}

/// As vLLM's human_readable_int: 32k is 32,000, and 32K is 32,768. Empty if it is none.
std::string whole_number(const std::string& text, bool takes_suffix) {
  static const std::regex form(R"(\+?(\d+)(?:(\.\d+)?([km])|([KM]))?)");
  std::smatch parts;
  if (text.size() > longest_number || !std::regex_match(text, parts, form)) return "";
  const std::string suffix = parts[3].str() + parts[4].str();
  if (!suffix.empty() && !takes_suffix) return "";
  const std::map<std::string, double> scales = {
      {"", 1}, {"k", 1e3}, {"m", 1e6}, {"K", kib}, {"M", mib}};
  return fmt::format("{:.0f}",
                     std::floor(std::stod(parts[1].str() + parts[2].str()) * scales.at(suffix)));
}

/// In our words. Throws InputError.
std::string our_value(const FlagRow& row, const std::string& flag, const std::string& typed) {
  const std::string text(trimmed(typed));
  if (const auto word = row.words.find(text); word != row.words.end()) return word->second;
  if (row.values == Values::none || row.type == "text" || row.type == "list") return typed;
  if (row.type.empty()) throw InputError(unmodelled(flag + " " + in_quotes(text)));
  char* end = nullptr;
  const double share = std::strtod(text.c_str(), &end);
  const std::string number = row.type != "share" ? whole_number(text, row.type == "tokens")
                             : *end == 0 && share > 0 && share <= 1 ? fmt::to_string(share)
                                                                    : "";
  if (!number.empty()) return number;
  throw InputError(fmt::format(
      "{} takes {}, and not {}", flag,
      row.type == "share" ? "a share above 0 and up to 1" : "a whole number", in_quotes(text)));
}

/// One more use of a flag whose value is a JSON object: FLAG {...}, or FLAG.KEY VALUE.
std::string merged_json(const std::string& so_far, const Words& words) {
  const std::size_t dot = words[0].find('.');
  // As FlexibleArgumentParser, which takes a key's value as text if it is not JSON.
  const bool is_json = dot == std::string::npos || Json::accept(words.back());
  const Json value = is_json ? parse_json(words.back()) : Json(words.back());
  Json object = so_far.empty() || dot == std::string::npos ? value : parse_json(so_far);
  if (dot != std::string::npos) {
    if (so_far.empty()) object = Json::object();
    object[words[0].substr(dot + 1)] = value;
  }
  if (!object.is_object()) throw InputError(printable(words[0]) + " takes a JSON object");
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void store(const FlagRow& row, const std::string& value, Reading& reading) {
  Deployment& deployment = reading.deployment;
  if (row.into == "model") {
    deployment.model = value;
    deployment.model_setting = row.key;
  } else if (row.into == "file" || row.into == "revision" || row.into == "config") {
    (row.into == "file"       ? deployment.file
     : row.into == "revision" ? deployment.revision
                              : reading.config_file) = value;
  } else if (!row.into.empty()) {
    set_option(deployment.options, row.into, value);
  } else if (value.empty()) {
    deployment.options.settings.erase(row.key);
  } else {
    std::string& setting = deployment.options.settings[row.key];
    setting = row.type == "list" && !setting.empty() ? setting + ',' + value : value;
  }
}

}  // namespace

std::string unmodelled(const std::string& what) {
  return "memprof does not model " + what + ", which can change the memory on the card";
}

FlagTable::FlagTable(std::string_view json, Dialect dialect) : dialect_(dialect) {
  const Json table = parse_json(json);
  programs_ = table.at("programs");
  images_ = table.value("images", Words());
  is_argparse_ = table.value("argparse", false);
  model_flag_ = table.value("model_flag", "");
  variable_prefix = table.value("variables", "");
  length_setting = table.value("length", "");
  for (const auto& [group, effect] : {std::pair("modelled", Effect::modelled),
                                      {"harmless", Effect::harmless},
                                      {"secret", Effect::secret},
                                      {"refused", Effect::refused}}) {
    for (const Json& entry : member(table, group)) {
      FlagRow& row = rows_.emplace_back(FlagRow{.effect = effect});
      if (entry.is_object()) {
        row.into = entry.value("into", "");
        row.type = entry.value("type", "");
        row.words = entry.value("words", row.words);
        row.usual = entry.value("default", "");
      }
      add_names(split_at(std::string(entry.is_object() ? entry.at("flag") : entry), ' '));
    }
  }
}

FlagTable::~FlagTable() = default;

void FlagTable::add_names(const Words& parts) {
  FlagRow& row = rows_.back();
  for (const std::string& part : parts | std::views::drop(1)) {
    if (part.starts_with(">=")) row.since = version_order(part.substr(2));
    if (part.starts_with("<=")) row.until = version_order(part.substr(2));
    if (part.starts_with('+')) row.partner = part.substr(1);
    if (part.starts_with('=')) row.tolerated = split_at(part.substr(1), '|');
    if (part == "X" || part == "[X]" || part == "X...")
      row.values = part == "X" ? Values::one : part == "[X]" ? Values::optional : Values::many;
  }
  for (const std::string& spelling : split_at(parts[0], ',')) {
    const bool negates = spelling.starts_with('!');
    const std::string name = spelling.substr(negates ? 1 : 0);
    names_[name] = {rows_.size() - 1, negates};
    std::string& first = name.starts_with('$') ? row.variable : negates ? row.negation : row.name;
    if (first.empty()) first = name.substr(name.starts_with('$') ? 1 : 0);
    if (row.key.empty() && !negates && (name.starts_with("--") || name.starts_with('$')))
      row.key = name.substr(name.find_first_not_of("-$"));
  }
}

std::optional<Words> FlagTable::arguments_in(std::span<const std::string> command) const {
  for (const Words& program : programs_) {
    if (command.size() >= program.size() &&
        std::filesystem::path(command[0]).filename() == program[0] &&
        std::equal(program.begin() + 1, program.end(), command.begin() + 1))
      return Words(command.begin() + std::ssize(program), command.end());
  }
  return std::nullopt;
}

bool FlagTable::has_image(std::string_view image) const {
  // The table's names have the colon of a tag, which an image may lack or have a digest for.
  const std::string tagged = std::string(image.substr(0, image.find('@'))) + ':';
  return std::ranges::any_of(
      images_, [&](const std::string& name) { return tagged.find(name) != std::string::npos; });
}

bool FlagTable::has_flag(const std::string& name) const { return find(name).first != nullptr; }

bool FlagTable::sets(const Words& arguments, const std::string& key) const {
  Words problems;
  return std::ranges::any_of(split(arguments, problems), [&](const Given& given) {
    return given.row != nullptr && given.row->into == key;
  });
}

std::size_t FlagTable::position(const Words& arguments, const std::string& key) const {
  Words problems;
  const std::vector<Given> all = split(arguments, problems);
  return std::ranges::find_if(
             all,
             [&](const Given& given) { return given.row != nullptr && given.row->key == key; }) -
         all.begin();
}

bool FlagTable::has_setting(const std::string& key) const {
  return std::ranges::any_of(rows_, [&](const FlagRow& row) {
    return row.effect == Effect::modelled && row.into.empty() && row.key == key;
  });
}

std::pair<const FlagRow*, bool> FlagTable::find(std::string name) const {
  if (name.starts_with("--")) std::ranges::replace(name, '_', '-');
  auto found = names_.lower_bound(name);
  if (found == names_.end() || !found->first.starts_with(name)) return {};
  if (found->first != name) {
    const auto next = std::next(found);
    if (!is_argparse_ || !name.starts_with("--") ||
        (next != names_.end() && next->first.starts_with(name)))
      return {};
  }
  return {&rows_[found->second.first], found->second.second};
}

std::vector<FlagTable::Given> FlagTable::split(const Words& arguments,
                                               std::vector<std::string>& problems) const {
  std::vector<Given> all;
  bool follows_secret = false;
  const auto is_value = [&](std::size_t i) {
    return i < arguments.size() &&
           (!looks_like_flag(arguments[i]) || (!is_argparse_ && !has_flag(arguments[i])));
  };
  for (std::size_t i = 0; i < arguments.size();) {
    const std::string& word = arguments[i++];
    if (!looks_like_flag(word)) {
      if (is_argparse_ && std::ranges::count(all, nullptr, &Given::row) == 0) {
        all.push_back({.words = {word}, .value = word});
      } else {
        // It may be a secret.
        problems.push_back("there is a stray argument" +
                           (all.empty() || all.back().row == nullptr
                                ? ""
                                : " after " + printable(all.back().words[0])));
      }
      continue;
    }
    const std::size_t equals = word.find('=');
    Given given{.words = {word.substr(0, equals)}};
    if (equals != std::string::npos) given.words.push_back(word.substr(equals + 1));
    // --FLAG.KEY sets one key of a JSON value, and -O3 is -O 3.
    const std::string flag = given.words[0].substr(0, given.words[0].find('.'));
    auto [row, negates] = find(flag);
    if (row == nullptr && is_argparse_ && word[1] != '-') {
      row = find(word.substr(0, 2)).first;
      given.words = {word.substr(0, 2), word.substr(2)};
    }
    if (row == nullptr) {
      // After a key, it may be another that starts with a dash.
      problems.push_back(follows_secret ? "a key is followed by an unknown flag"
                                        : unknown_flag(flag));
      while (i < arguments.size() && !looks_like_flag(arguments[i])) ++i;
      continue;
    }
    follows_secret = row->effect == Effect::secret;
    if (given.words.size() > 1 && (!is_argparse_ || row->values == Values::none))
      problems.push_back(printable(flag) + " takes no value after =");
    // An unexpanded variable after a first value may stand for more flags.
    const bool was_joined = given.words.size() > 1;
    while (row->values != Values::none && !was_joined && is_value(i) &&
           (given.words.size() == 1 ||
            (row->values == Values::many && !arguments[i].starts_with('$'))))
      given.words.push_back(arguments[i++]);
    if (given.words.size() == 1 && (row->values == Values::one || row->values == Values::many)) {
      problems.push_back(printable(flag) + " needs a value");
      continue;
    }
    given.row = row;
    given.value = given.words.size() > 1 ? given.words.back() : negates ? "false" : "true";
    // One key of a JSON value is never a value that the table tolerates.
    if (given.words[0].size() > flag.size()) given.value = given.words[0];
    all.push_back(std::move(given));
  }
  return all;
}

std::string FlagTable::unknown_flag(const std::string& flag) const {
  Words known;
  for (const FlagRow& row : rows_) known.push_back("--" + row.key);
  const Words nearest = nearest_names(flag, known);
  constexpr std::size_t most_suggestions = 3;
  return fmt::format("{} has no flag {} that memprof knows{}", joined(programs_[0], " "),
                     in_quotes(flag),
                     nearest.empty() || nearest.size() > most_suggestions
                         ? ""
                         : " (did you mean " + joined(nearest, " or ") + "?)");
}

std::vector<FlagTable::Given> FlagTable::from_variables(const Variables& variables,
                                                        Words& unknown) const {
  std::vector<Given> all;
  for (const auto& [name, value] : variables) {
    const auto found = names_.find('$' + name);
    if (found == names_.end()) {
      if (!variable_prefix.empty() && name.starts_with(variable_prefix)) unknown.push_back(name);
      continue;
    }
    const auto& [index, negates] = found->second;
    const FlagRow& row = rows_[index];
    const bool is_switch = row.values == Values::none;
    if (row.effect == Effect::harmless || row.effect == Effect::secret || value.empty()) continue;
    all.push_back({.row = &row,
                   .words = {name},
                   .value = !is_switch                 ? value
                            : is_on(value) && !negates ? "true"
                                                       : "false"});
  }
  return all;
}

Reading FlagTable::read(const Invocation& invocation, const RunnerOptions& options) const {
  Reading reading{.deployment = {.options = options}};
  for (const FlagRow& row : rows_) {
    if (!row.usual.empty()) store(row, row.usual, reading);
  }
  std::vector<Given> all = from_variables(invocation.variables, reading.unknown_variables);
  const std::size_t variables = all.size();
  std::ranges::move(split(invocation.config, reading.problems), std::back_inserter(all));
  const std::size_t typed = all.size();
  std::ranges::move(split(invocation.arguments, reading.problems), std::back_inserter(all));

  // Of a flag that is given twice, the last counts.
  std::map<const FlagRow*, const Given*> last;
  for (const Given& given : all) last[given.row] = &given;
  const double version = version_order(
      options.runtime_version.value_or(std::string(runtime_of(options).versions[0].name)));
  for (std::size_t i = 0; i < all.size(); ++i) {
    const auto& [row, words, value] = all[i];
    if (row == nullptr || (row->effect == Effect::modelled && row->type != "list" &&
                           row->type != "json" && last[row] != &all[i]))
      continue;
    const std::string flag = printable(words[0]);
    try {
      if (version < row->since || version > row->until)
        throw InputError(fmt::format("{} has no flag {}", runtime_name(options), flag));
      if (!row->partner.empty() && value == "true" && !last.contains(find(row->partner).first))
        throw InputError(flag + " needs " + row->partner);
      if (row->into == "model" && last.contains(nullptr) && i >= typed)
        throw InputError("the command names two models");
      if (row->effect == Effect::refused &&
          std::ranges::count(row->tolerated, last[row]->value) == 0)
        throw InputError(
            unmodelled(flag + (row->tolerated.empty() || row->values == Values::none
                                   ? ""
                                   : " other than " + joined(row->tolerated, " or "))));
      if (row->effect == Effect::modelled && row->into != "model" && is_signed(value))
        throw InputError(flag +
                         " is an address with a password or a query, which memprof does not fetch");
      if (row->type == "json") {
        // Its keys, wherever they stand, replace a whole object.
        const auto is_key = [&](const Given& one) {
          return one.row == all[i].row && one.words[0].find('.') != std::string::npos;
        };
        if (is_key(all[i]) || std::ranges::none_of(all, is_key))
          store(*row, merged_json(stored_value(*row, reading.deployment), words), reading);
      } else if (row->effect == Effect::modelled) {
        const std::string typed_value = row->values == Values::many
                                            ? joined(Words(words.begin() + 1, words.end()), " ")
                                            : value;
        store(*row, our_value(*row, flag, typed_value), reading);
      }
    } catch (const InputError& problem) {
      reading.problems.emplace_back(problem.what());
    }
    if (row->into == "config" || row->into == "model") continue;
    std::ranges::copy(
        i < variables ? written(*row, reading.deployment) : without_secrets(row, words),
        std::back_inserter(reading.arguments));
  }
  try {
    dialect_.read(reading.deployment.options);
  } catch (const InputError& problem) {
    reading.problems.emplace_back(problem.what());
  }
  if (last.contains(nullptr)) reading.deployment.model = last[nullptr]->value;
  if (is_signed(reading.deployment.model))
    reading.problems.emplace_back(
        "its model is an address with a password or a query, which memprof does not fetch");
  std::ranges::copy(model_words(reading.deployment),
                    std::inserter(reading.arguments, reading.arguments.begin()));
  reading.problems = without_repeats(reading.problems);
  return reading;
}

}  // namespace memprof
