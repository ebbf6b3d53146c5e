#include "cli/net/hub/environment.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/net/http.hpp"
#include "memprof/error.hpp"

namespace memprof::hub {
namespace {

namespace fs = std::filesystem;

/// The first of these that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != 0) return value;
  }
  return "";
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = variable(names);
  if (value.starts_with("~/")) return fs::path(variable({"HOME"})) / value.substr(2);
  return value.empty() ? otherwise : fs::path(value);
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(variable(names));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string read_token(const fs::path& home) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path saved = path_variable({"HF_TOKEN_PATH"}, home / "token");
  if (std::error_code error; token.empty() && fs::is_regular_file(saved, error)) {
    token = read_text(saved, 64 * kib);
  }
  token = std::string(trimmed(token));
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c < 127; })) {
    throw InputError("the Hugging Face token holds spaces or other characters that no token has");
  }
  return token;
}

}  // namespace

HubEnvironment read_environment() {
  const fs::path caches =
      path_variable({"XDG_CACHE_HOME"}, fs::path(variable({"HOME"})) / ".cache");
  const fs::path home = path_variable({"HF_HOME"}, caches / "huggingface");
  HubEnvironment environment{
      .endpoint = variable({"HF_ENDPOINT"}),
      .cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .token = read_token(home),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  if (environment.endpoint.empty()) environment.endpoint = "https://huggingface.co";
  while (environment.endpoint.ends_with('/')) environment.endpoint.pop_back();
  if (origin_of(environment.endpoint).empty()) {
    throw InputError("HF_ENDPOINT must be a URL that starts with http:// or https://");
  }
  return environment;
}

}  // namespace memprof::hub
