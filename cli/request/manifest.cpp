#include "cli/request/manifest.hpp"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text.hpp"

namespace memprof::cli {
namespace {

/// Aliases can make a small file stand for a huge one.
constexpr std::int64_t most_expanded_bytes = 8 * largest_manifest_bytes;
constexpr std::int64_t bytes_of_a_node = 32;

/// Every scalar is text, but for YAML 1.1's unquoted booleans. Merge keys are resolved.
Json json_of(const YAML::Node& node, int depth, std::int64_t& bytes_left) {
  bytes_left -= bytes_of_a_node + (node.IsScalar() ? std::ssize(node.Scalar()) : 0);
  if (depth > max_json_depth || bytes_left < 0)
    throw InputError("it is nested too deeply, or its aliases make it too large");
  if (bool flag = false; node.IsScalar()) {
    const bool is_flag =
        node.Tag() == "?" && node.Scalar().size() > 1 && YAML::convert<bool>::decode(node, flag);
    return is_flag ? Json(flag) : Json(node.Scalar());
  }
  Json json = node.IsMap() ? Json::object() : node.IsSequence() ? Json::array() : Json();
  for (const auto& item : node) {
    const Json value = json_of(node.IsMap() ? item.second : item, depth + 1, bytes_left);
    if (!node.IsMap()) {
      json.push_back(value);
    } else if (!item.first.IsScalar()) {
      throw InputError(
          "it has a key that is not text; render a template first, as with `helm template`");
    } else if (item.first.Scalar() != "<<") {
      json[item.first.Scalar()] = value;
    } else {
      for (const Json& merged : value.is_array() ? value : Json::array({value})) {
        for (const auto& [key, inherited] : merged.items()) json.emplace(key, inherited);
      }
    }
  }
  return json;
}

Json documents_of(const std::string& text, const std::string& path) {
  try {
    Json documents = Json::array();
    std::int64_t bytes_left = most_expanded_bytes;
    for (const YAML::Node& node : YAML::LoadAll(text)) {
      if (!node.IsNull()) documents.push_back(json_of(node, 0, bytes_left));
    }
    return documents;
  } catch (const YAML::Exception& error) {
    throw InputError(fmt::format("{} is not YAML: at line {}, {}", in_quotes(path),
                                 error.mark.line + 1, printable(error.msg)));
  } catch (const InputError& error) {
    throw InputError(in_quotes(path) + ": " + error.what());
  }
}

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>()
         : value.is_null() ? ""
                           : value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

class Manifest {
 public:
  Manifest(const Json& documents, std::filesystem::path folder) : folder_(std::move(folder)) {
    for (const Json& document : documents) {
      if (member(document, "kind") != "ConfigMap") continue;
      for (const auto& [key, value] : member(document, "data").items())
        config_maps_[text_of(member(member(document, "metadata"), "name"))][key] = text_of(value);
    }
    for (const Json& document : documents) {
      add_pods(document, text_of(member(member(document, "metadata"), "name")));
      for (const auto& [name, service] : member(document, "services").items())
        add_service(name, service);
    }
  }

  /// By the names of their services, or as WORKLOAD/CONTAINER.
  std::map<std::string, EngineCommand> engines;

 private:
  EngineCommand* add(std::string name, Container container, const Json& cards,
                     bool has_unread_variables) {
    if (cards.is_string() && text_of(cards).find_first_not_of("0123456789") == std::string::npos)
      container.cards = parse_count(text_of(cards), "its number of GPUs");
    const std::optional<EngineCommand> engine = engine_in(container);
    if (!engine) return nullptr;
    if (has_unread_variables) warn_of_unread_variables(name);
    while (engines.contains(name)) name += '+';
    return &(engines[name] = *engine);
  }

  /// The files of the ConfigMaps that a container mounts, by their names there.
  Variables mounted_files(const Json& container, const Json& pod) {
    Variables files;
    for (const Json& volume : member(pod, "volumes")) {
      const Json& mounts = member(container, "volumeMounts");
      if (std::ranges::none_of(mounts, [&](const Json& mount) {
            return member(mount, "name") == member(volume, "name");
          }))
        continue;
      for (const auto& [name, text] :
           config_maps_[text_of(member(member(volume, "configMap"), "name"))]) {
        if (files.emplace(name, text).first->second != text)
          throw InputError("a container mounts two files called " + in_quotes(name));
      }
    }
    return files;
  }

  /// Whatever holds the pod: a Deployment, a Job, a List or a custom resource.
  void add_pods(const Json& node, const std::string& owner) {
    if (!node.is_structured()) return;
    for (const Json& container : member(node, "containers"))
      add_pod_container(container, node, owner);
    for (const Json& child : node) add_pods(child, owner);
  }

  void add_pod_container(const Json& spec, const Json& pod, const std::string& owner) {
    Container container{.image = text_of(member(spec, "image"))};
    Variables& variables = container.variables;
    bool has_unread_variables = false;
    for (const Json& source : member(spec, "envFrom")) {
      const std::string name = text_of(member(member(source, "configMapRef"), "name"));
      has_unread_variables |= !name.empty() && !config_maps_.contains(name);
      for (const auto& [key, value] :
           config_maps_.contains(name) ? config_maps_[name] : Variables())
        variables[text_of(member(source, "prefix")) + key] = value;
    }
    for (const Json& entry : member(spec, "env")) {
      const std::string name = text_of(member(entry, "name"));
      const Json& reference = member(member(entry, "valueFrom"), "configMapKeyRef");
      const Variables& map = config_maps_[text_of(member(reference, "name"))];
      const auto mapped = map.find(text_of(member(reference, "key")));
      variables[name] = mapped != map.end() ? mapped->second
                        : entry.contains("valueFrom")
                            ? "$" + name
                            : expanded(text_of(member(entry, "value")), variables, true);
    }
    const auto words = [&](const char* key) {
      Words all;
      for (const Json& word : member(spec, key))
        all.push_back(expanded(text_of(word), variables, true));
      return all;
    };
    container.arguments = words("args");
    if (!member(spec, "command").empty()) container.entry_point = words("command");
    const Json& limits = member(member(spec, "resources"), "limits");
    EngineCommand* engine = add(owner + "/" + text_of(member(spec, "name")), container,
                                member(limits, "nvidia.com/gpu"), has_unread_variables);
    if (engine == nullptr) return;
    engine->files = mounted_files(spec, pod);
    // As nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared or nvidia.com/gpumem.
    for (const auto& [resource, count] : limits.items())
      engine->has_slice |= resource.starts_with("nvidia.com/") && resource != "nvidia.com/gpu";
  }

  /// Those of the shell that runs Compose, and then those of the .env beside its file.
  Variables compose_variables() const {
    Variables variables;
    if (is_file(folder_ / ".env")) {
      for_each_command(
          read_text(folder_ / ".env", largest_manifest_bytes), variables, [&](const Words& words) {
            const bool is_exported = !words.empty() && words[0] == "export";
            assign(joined(std::span(words).subspan(is_exported ? 1 : 0), " "), variables);
            return false;
          });
    }
    for (const auto& [name, value] : own_variables()) variables[name] = value;
    return variables;
  }

  void add_service(const std::string& name, const Json& service) {
    const auto filled = [shell = compose_variables()](const Json& value) {
      return expanded(text_of(value), shell);
    };
    const auto words = [&](const Json& value) {
      Words all = value.is_string()
                      ? split_words(filled(value), "the command of " + in_quotes(name))
                      : Words();
      for (const Json& word : value.is_array() ? value : Json::array()) all.push_back(filled(word));
      return all;
    };
    Container container{.image = filled(member(service, "image")),
                        .arguments = words(member(service, "command"))};
    if (!member(service, "entrypoint").is_null())
      container.entry_point = words(member(service, "entrypoint"));
    const Json& environment = member(service, "environment");
    for (const auto& [key, value] : environment.items()) {
      const std::string entry = environment.is_array() ? filled(value) : key + '=' + filled(value);
      if (const std::size_t equals = entry.find('='); equals != std::string::npos)
        container.variables[entry.substr(0, equals)] = entry.substr(equals + 1);
    }
    Json cards;
    for (const Json& device : member(
             member(member(member(service, "deploy"), "resources"), "reservations"), "devices")) {
      const Json& ids = member(device, "device_ids");
      cards = ids.empty() ? member(device, "count") : Json(std::to_string(ids.size()));
    }
    add(name, container, cards, service.contains("env_file"));
  }

  std::map<std::string, Variables> config_maps_;
  std::filesystem::path folder_;
};

}  // namespace

Words config_arguments(const std::string& text, const std::string& path, const FlagTable& flags) {
  const Json documents = documents_of(text, path);
  if (documents.size() != 1 || !documents[0].is_object())
    throw InputError(in_quotes(path) + " must map the engine's flags to their values");
  Words words;
  for (const auto& [key, value] : documents[0].items()) {
    if (value == false && flags.has_flag("--no-" + key)) words.push_back("--no-" + key);
    if (value == false || (value.is_array() && value.empty())) continue;
    words.push_back("--" + key);
    for (const Json& item : value.is_array()     ? value
                            : value.is_boolean() ? Json::array()
                                                 : Json::array({value}))
      words.push_back(item.is_null() ? "None" : text_of(item));
  }
  return words;
}

EngineCommand read_manifest(const std::string& path, const std::optional<std::string>& service) {
  // It may be a command with a key in it.
  if (path.find(' ') != std::string::npos && !is_file(path))
    throw InputError("there is no such file; a command follows --");
  const std::string text = read_text(path, largest_manifest_bytes);
  const Json documents = documents_of(text, path);
  for (const std::string key : {"model", "model-path"}) {
    if (documents.size() != 1 || !documents[0].contains(key)) continue;
    for (const RuntimeModule& runtime : runtimes()) {
      if (runtime.flags != nullptr && runtime.flags().has_flag("--config") &&
          runtime.flags().has_flag("--" + key))
        return {&runtime,
                {.config = config_arguments(text, path, runtime.flags()),
                 .variables = own_variables()}};
    }
  }
  std::map<std::string, EngineCommand> engines =
      Manifest(documents, std::filesystem::path(path).parent_path()).engines;
  if (engines.empty()) {
    throw InputError(
        fmt::format("{} starts no {}. It must be a Kubernetes manifest that has containers, a "
                    "Compose file, or an "
                    "engine's config that names its model",
                    in_quotes(path), known_programs()));
  }
  Words names;
  for (const auto& [name, engine] : engines) names.push_back(printable(name));
  std::erase_if(engines, [&](const auto& one) {
    return service && one.first != service &&
           std::ranges::count(split_at(one.first, '/'), service) == 0;
  });
  if (engines.size() != 1)
    throw InputError(
        fmt::format("choose one server of {} with --service: {}", in_quotes(path), joined(names)));
  return engines.begin()->second;
}

}  // namespace memprof::cli
