#include "cli/net/llm/client.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/json.hpp"
#include "base/text.hpp"
#include "cli/net/http.hpp"
#include "memprof/error.hpp"

namespace memprof::llm {
namespace {

constexpr int most_attempts = 3;
/// Room for a model that reasons before it answers.
constexpr int most_tokens = 2048;

std::string key_for(const std::string& origin) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(trimmed(value != nullptr ? value : ""));
  };
  const std::string host = net::host_of(origin);
  const bool local = net::is_loopback(origin);
  std::string key = variable("MEMPROF_LLM_API_KEY");
  if (key.empty() && (local || host == "api.openai.com")) key = variable("OPENAI_API_KEY");
  if (key.empty() && (local || host.ends_with(".nvidia.com"))) key = variable("NVIDIA_API_KEY");
  if (printable(key) != key) throw InputError("the API key holds a control character");
  return key;
}

/// Null when `json` has nothing there.
Json part(const Json& json, const char* path) {
  const Json::json_pointer pointer(path);
  return json.contains(pointer) ? json[pointer] : Json();
}

std::string content_of(const std::string& body) {
  const Json json = Json::accept(body) ? parse_json(body) : Json();
  const Json content = part(json, "/choices/0/message/content");
  std::string text = content.is_string() ? content.get<std::string>() : "";
  for (std::size_t i = 0; content.is_array() && i < content.size(); ++i) {
    if (const Json piece = part(content[i], "/text"); piece.is_string())
      text += piece.get<std::string>();
  }
  if (trimmed(text).empty()) throw RunError("its answer holds no message");
  if (part(json, "/choices/0/finish_reason") == "length") {
    // The last sentence may end in the middle of a figure.
    text.erase(std::max(text.rfind(". ") + 1, text.rfind('\n') + 1));
  }
  return text;
}

/// Providers quote a part of a key that they refuse. A short key is a placeholder, as "ollama".
std::string without_key(const std::string& text, const std::string& key) {
  constexpr std::size_t telling = 6;
  std::vector<std::string> words = split_at(text, ' ');
  for (std::string& word : words) {
    for (std::size_t at = 0; key.size() > telling && at + telling <= key.size(); ++at) {
      if (word.find(key.substr(at, telling)) != std::string::npos) word = "***";
    }
  }
  return joined(words, " ");
}

/// The server's own words.
std::string complaint_of(const net::Response& response, const std::string& key) {
  const Json json = Json::accept(response.body) ? parse_json(response.body) : Json();
  for (const char* path : {"/error/message", "/error", "/message", "/detail"}) {
    const Json text = part(json, path);
    if (text.is_string())
      return printable(without_key(text.get<std::string>().substr(0, 1000), key).substr(0, 300));
  }
  return "";
}

/// Reasoning models refuse two of the fields that all others know. False if neither is the cause.
bool adapt(OrderedJson& request, const std::string& complaint) {
  if (complaint.find("support") == std::string::npos) return false;
  const auto drop = [&](const char* field) {
    return complaint.find(field) != std::string::npos && request.erase(field) > 0;
  };
  if (!drop("max_tokens")) return drop("temperature");
  // Their reasoning counts against it.
  request["max_completion_tokens"] = 4 * most_tokens;
  return true;
}

std::string converse(const Endpoint& endpoint, OrderedJson request) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = Clock::now() + endpoint.timeout;
  for (int attempt = 0;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    const net::Response response = net::send({.url = endpoint.url,
                                              .token = endpoint.key,
                                              .body = compact_json(request),
                                              .timeout = left});
    if (response.status == 200) return content_of(response.body);
    const std::string complaint = complaint_of(response, endpoint.key);
    if (response.status == 400 && adapt(request, complaint)) continue;
    const std::chrono::seconds least(++attempt);
    const auto pause = std::max(least, response.pause_asked().value_or(least));
    if ((response.status != 429 && response.status != 503) || attempt == most_attempts ||
        Clock::now() + pause >= deadline) {
      const char* hint = response.status == 401 || response.status == 403
                             ? " (set MEMPROF_LLM_API_KEY)"
                         : response.status == 429 ? " (rate-limited)"
                         : response.status == 404 ? " (check --llm-url and --llm-model)"
                                                  : "";
      throw RunError(fmt::format("it answered with status {}{}{}{}", response.status, hint,
                                 complaint.empty() ? "" : ": ", complaint));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

Endpoint make_endpoint(std::string url, const std::string& model, std::chrono::seconds timeout) {
  const std::string origin = net::origin_of(url);
  if (origin.empty()) throw InputError("--llm-url must start with http:// or https://");
  const std::size_t query_at = std::min(url.find('?'), url.size());
  const std::string query = url.substr(query_at);
  url.erase(query_at);
  while (url.ends_with('/')) url.pop_back();
  if (url.find('/', url.find("//") + 2) == std::string::npos) url += "/v1";
  if (!url.ends_with("/chat/completions")) url += "/chat/completions";
  return {.url = url + query, .model = model, .key = key_for(origin), .timeout = timeout};
}

std::string ask(const Endpoint& endpoint, const std::string& instructions,
                const std::string& question) {
  const OrderedJson request = {{"model", endpoint.model},
                               {"messages",
                                {{{"role", "system"}, {"content", instructions}},
                                 {{"role", "user"}, {"content", question}}}},
                               {"temperature", 0},
                               {"max_tokens", most_tokens}};
  try {
    std::string answer = converse(endpoint, request);
    if (!endpoint.key.empty() && endpoint.key.size() >= 8 &&
        answer.find(endpoint.key) != std::string::npos) {
      throw RunError("its answer repeats the API key");
    }
    return answer;
  } catch (const std::exception& error) {
    throw RunError(error.what());
  }
}

}  // namespace memprof::llm
