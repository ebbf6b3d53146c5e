// The models that Ollama has pulled to this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace memprof {

struct OllamaModel {
  std::filesystem::path gguf;
  /// The files that Ollama loads with it, by their role: "projector", "adapter" or "draft".
  std::multimap<std::string, std::string> companions;
  /// Its Modelfile's whole numbers, such as num_ctx.
  std::map<std::string, std::int64_t> parameters;
};

/// By a name as `ollama list` prints it, where the tag may be left out. Unset when no store has it.
/// Throws InputError for a damaged manifest.
std::optional<OllamaModel> find_ollama_model(const std::string& name);

/// The folders that are searched, for a message.
std::string ollama_stores_text();

}  // namespace memprof
