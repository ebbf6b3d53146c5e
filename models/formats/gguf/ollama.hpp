// The models that Ollama has pulled to this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace memprof {

struct OllamaModel {
  std::filesystem::path gguf;
  /// Of the projectors and adapters that Ollama loads with it.
  std::int64_t companion_bytes = 0;
};

/// By a name as `ollama list` prints it, where the tag may be left out. Unset when no store has it.
/// Throws InputError for a damaged manifest.
std::optional<OllamaModel> find_ollama_model(const std::string& name);

/// The folders that are searched, for a message.
std::string ollama_stores_text();

}  // namespace memprof
