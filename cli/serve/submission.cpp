#include "cli/serve/submission.hpp"

#include "base/json_fields.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::serve {
namespace {

constexpr const char* config_name = "sent.json";

struct Field {
  std::string key;
  std::string flag;
  /// For a number: the unit of its flag, and how many of those it counts.
  const char* unit = "";
  double scale = 1;
};

std::vector<Field> fields_of(Question question) {
  std::vector<Field> fields = {{"model", "--model"},     {"revision", "--revision"},
                               {"dtypes", "--dtype"},    {"gpus", "--gpu"},
                               {"runtime", "--runtime"}, {"new_tokens", "--new-tokens"}};
  for (const OptionValue& row : values_of({})) fields.push_back({row.text.key, row.text.flag()});
  const auto add = [&](bool applies, std::initializer_list<Field> more) {
    if (applies) fields.insert(fields.end(), more);
  };
  add(question != Question::plan, {{"gpu_memory_bytes", "--gpu-memory", "B"},
                                   {"ram_bytes", "--ram", "B"},
                                   {"contexts", "--context"},
                                   {"batches", "--batch"}});
  add(question == Question::run,
      {{"device", "--device"}, {"repeats", "--repeats"}, {"advice", ""}});
  add(question == Question::fit, {{"margin", "--margin", "%", 100}});
  add(question == Question::plan, {{"users", "--users"},
                                   {"context", "--context"},
                                   {"token_time_ms", "--token-time", "ms"},
                                   {"think_time_s", "--think-time", "s"},
                                   {"requests_per_second", "--requests-per-second"},
                                   {"prompt_tokens", "--prompt-tokens"},
                                   {"shared_prefix", "--shared-prefix"},
                                   {"first_token_time_ms", "--first-token-time", "ms"},
                                   {"percentile", "--percentile"},
                                   {"trace", ""},
                                   {"prices", ""}});
  return fields;
}

/// As its flag would be typed.
std::string typed(const Json& value, const Field& field) {
  if (value.is_number()) return fmt::to_string(value.get<double>() * field.scale) + field.unit;
  if (!value.is_array())
    return value.is_boolean() ? value.dump() : from_json_value<std::string>(value, field.key);
  Words items;
  for (const Json& item : value) items.push_back(typed(item, field));
  return joined(items);
}

Json read_object(std::string_view body, const Words& known) {
  Json json = parse_json(body);
  if (!json.is_object()) throw InputError("the body must be a JSON object");
  for (const auto& item : json.items()) {
    if (std::ranges::count(known, item.key()) == 0)
      throw InputError(unknown_name("field", item.key(), known));
  }
  return json;
}

}  // namespace

Submission read_submission(const Body& body, Question question) {
  const std::vector<Field> fields = fields_of(question);
  Words keys = {"config", "options"};
  std::ranges::transform(fields, std::back_inserter(keys), &Field::key);
  Json json = read_object(body.text, keys);
  Words option_keys = {"runtime"};
  for (const OptionValue& row : values_of({})) option_keys.emplace_back(row.text.key);
  const FieldReader reader{.object = json, .path = ""};
  Variables options;
  reader.always("options", options);
  for (const auto& [key, value] : options) {
    if (std::ranges::count(option_keys, key) == 0)
      throw InputError(unknown_name("option", key, option_keys));
    json[key] = value;
  }

  cli::RequestFlags flags{.asker = body.asker, .opens_paths = false};
  for (const Field& field : fields) {
    const Json& value = member(json, field.key);
    const bool is_given = !value.empty() && (!value.is_string() || !typed(value, field).empty() ||
                                             options.contains(field.key));
    if (is_given && !field.flag.empty()) flags.values[field.flag] = typed(value, field);
  }
  // The page always names a runtime, and starts with the default one.
  if (flags["--runtime"] == runtimes()[0].keys[0]) flags.values.erase("--runtime");
  Submission submission;
  if (json.contains("config")) {
    if (!json["config"].is_object())
      throw InputError("config must be the object that a config.json holds");
    submission.folder = std::make_shared<TemporaryFolder>();
    flags.own_file = submission.folder->path() / config_name;
    write_file(*flags.own_file, json["config"].dump());
    flags.values["--model"] = flags["--model"].value_or("uploaded config");
  }
  submission.answer([&] {
    if (question == Question::fit) {
      submission.asked = cli::make_fit_request(flags);
    } else if (question == Question::plan) {
      const auto text_of = [&](const char* key) {
        cli::Flag text;
        reader.always(key, text);
        return text ? cli::Flag(decode_text(*text)) : text;
      };
      submission.asked = cli::make_rental_request(flags, {text_of("prices"), text_of("trace")});
    } else {
      reader.always("advice", submission.asked.emplace<Request>(cli::make_request(flags)).advice);
    }
  });
  return submission;
}

std::string Submission::without_path(std::string text) const {
  const std::string path = folder ? in_quotes((folder->path() / config_name).string()) : "";
  if (const std::size_t at = text.find(path); folder && at != std::string::npos)
    text.replace(at, path.size(), "config");
  return text;
}

ComparisonRequest read_comparison_request(std::string_view body) {
  const Json json = read_object(body, {"base", "new", "across_devices"});
  const FieldReader reader{.object = json, .path = ""};
  ComparisonRequest asked;
  reader.always("base", asked.base);
  reader.always("new", asked.next);
  reader.always("across_devices", asked.across_devices);
  return asked;
}

}  // namespace memprof::serve
