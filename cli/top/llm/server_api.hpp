// What llama-server, Ollama, vLLM and SGLang say about themselves.
#pragma once

#include <functional>

#include "cli/net/http.hpp"
#include "cli/top/host/recognise.hpp"

namespace memprof::top {

/// What the estimates need, beyond what goes into an Inspection.
struct ServerFacts {
  Text model_path;
  Count slots;
  Count slot_tokens;
  /// What vLLM's or SGLang's cache holds.
  Count pool_tokens;
  Text cache_type;
  /// llama-server has unloaded its model.
  bool asleep = false;
};

/// Gets a path such as "/props" from one server. Throws net::NetworkError.
using Ask = std::function<net::Response(const std::string& path)>;

/// With `may_sleep`, only what does not wake the server is asked for.
ServerFacts ask_llama_server(const Ask& ask, bool may_sleep, Inspection& llm);
/// With `for_runner`, figures are given only if it is clear which model is that process's.
ServerFacts ask_ollama(const Ask& ask, bool for_runner, Inspection& llm);
ServerFacts ask_python_server(const Ask& ask, Server kind, Inspection& llm);

}  // namespace memprof::top
