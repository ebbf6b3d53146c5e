#include "cli/net/hub/environment.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/net/http.hpp"
#include "memprof/error.hpp"
#include "models/formats/hub_cache.hpp"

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

std::string own_variable(const char* name) { return variable({name}); }

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = lower_case(variable(names));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::string read_token() {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path saved =
      path_in(own_variable, "HF_TOKEN_PATH", home_folder(own_variable) / "token");
  if (token.empty() && is_file(saved)) {
    token = read_text(saved, 64 * kib);
  }
  token = std::string(trimmed(token));
  if (!std::ranges::all_of(token, [](char c) { return c > ' ' && c < 127; })) {
    throw InputError("the Hugging Face token holds spaces or other characters that no token has");
  }
  return token;
}

}  // namespace

std::string read_endpoint() {
  std::string endpoint = variable({"HF_ENDPOINT"});
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (net::origin_of(endpoint).empty()) {
    throw InputError("HF_ENDPOINT must be a URL that starts with http:// or https://");
  }
  return endpoint;
}

HubEnvironment read_environment() {
  return {.endpoint = read_endpoint(),
          .cache = cache_folder(own_variable),
          .token = read_token(),
          .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
}

}  // namespace memprof::hub
