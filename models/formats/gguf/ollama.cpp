#include "models/formats/gguf/ollama.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

std::vector<std::string> ollama_stores() {
  if (const char* chosen = std::getenv("OLLAMA_MODELS"); chosen != nullptr && *chosen != 0)
    return {chosen};
  // The last is that of the service which Ollama's installer sets up.
  std::vector<std::string> stores = {"/usr/share/ollama/.ollama/models"};
  if (const char* home = std::getenv("HOME"))
    stores.insert(stores.begin(), std::string(home) + "/.ollama/models");
  return stores;
}

/// HOST/NAMESPACE/MODEL/TAG. Empty for what cannot be a model's name.
std::string manifest_name(const std::string& name) {
  static const std::regex form(
      R"((?:(?:(\w[\w.:-]*)/)?(\w[\w.-]*)/)?(\w[\w.-]*)(?::(\w[\w.-]*))?)");
  constexpr std::size_t longest_name = 600;
  std::smatch parts;
  if (name.size() > longest_name || !std::regex_match(name, parts, form)) return "";
  const auto part = [&](int i, const char* usual) {
    return parts[i].matched ? parts.str(i) : usual;
  };
  return fmt::format("{}/{}/{}/{}", part(1, "registry.ollama.ai"), part(2, "library"), parts.str(3),
                     part(4, "latest"));
}

/// Ollama ignores case. Empty when there is no such file.
std::filesystem::path find_manifest(std::filesystem::path path, const std::string& name) {
  for (const std::string& part : split_at(lower_case(name), '/')) {
    std::error_code error;
    const std::filesystem::directory_iterator entries(path, error);
    const auto found = std::find_if(begin(entries), end(entries), [&](const auto& entry) {
      return lower_case(entry.path().filename().string()) == part;
    });
    if (found == end(entries)) return {};
    path = found->path();
  }
  return is_file(path) ? path : "";
}

OllamaModel read_manifest(const std::filesystem::path& store, const std::filesystem::path& path) {
  constexpr std::string_view kind = "application/vnd.ollama.image.";
  OllamaModel model;
  const Json manifest = parse_json(read_text(path, mib));
  for (const Json& layer : manifest.at("layers")) {
    const std::string type = layer.at("mediaType");
    if (!type.starts_with(kind)) continue;
    const std::string role = type.substr(kind.size());
    std::string digest = layer.at("digest");
    std::ranges::replace(digest, ':', '-');
    const auto blob = store / "blobs" / std::filesystem::path(digest).filename();
    if (role == "model") model.gguf = blob;
    if (role == "projector" || role == "adapter" || role == "draft")
      model.companions.emplace(role, blob);
    if (role != "params") continue;
    const Json parameters = parse_json(read_text(blob, mib));
    for (const auto& [name, value] : parameters.items()) {
      if (value.is_number_integer()) model.parameters[name] = value;
    }
  }
  if (model.gguf.empty()) throw InputError("it lists no GGUF file, as for a model in the cloud");
  return model;
}

}  // namespace

std::optional<OllamaModel> find_ollama_model(const std::string& name) {
  const std::string wanted = manifest_name(name);
  if (wanted.empty()) return {};
  for (const std::filesystem::path store : ollama_stores()) {
    const std::filesystem::path path = find_manifest(store / "manifests", wanted);
    if (path.empty()) continue;
    const auto refuse = [&](const char* why) {
      return InputError(fmt::format("cannot use Ollama's manifest of {}: {}", name, why));
    };
    try {
      return read_manifest(store, path);
    } catch (const Json::exception&) {
      throw refuse("it is damaged; pull the model again");
    } catch (const InputError& error) {
      throw refuse(error.what());
    }
  }
  return {};
}

std::string ollama_stores_text() { return printable(joined(ollama_stores(), " or ")); }

}  // namespace memprof
