// One question to an OpenAI-compatible chat endpoint.
#pragma once

#include <chrono>
#include <string>

namespace memprof::llm {

struct Endpoint {
  /// Of chat/completions.
  std::string url;
  std::string model;
  /// Empty when there is none. Never to be printed.
  std::string key;
  /// For all attempts together.
  std::chrono::seconds timeout{};
};

/// `url` is a server, its /v1 or the whole address. The key is MEMPROF_LLM_API_KEY; failing that, a
/// provider's usual variable, for that provider or this machine only. Throws InputError.
Endpoint make_endpoint(std::string url, const std::string& model, std::chrono::seconds timeout);

/// Waits and tries again on 429 and 503, and follows no redirect. Throws RunError.
std::string ask(const Endpoint& endpoint, const std::string& instructions,
                const std::string& question);

}  // namespace memprof::llm
