// The files that a request gives llama-server: the model, and its projector, draft and adapters.
#pragma once

#include "memprof/job.hpp"
#include "models/runtimes/command_line.hpp"
#include "models/runtimes/llama_cpp/library.hpp"

namespace memprof::llama_cpp {

struct GgufSource {
  /// Without the tensors of a vision or audio tower, which Ollama's own files may hold.
  Gguf gguf;
  std::int64_t tower_bytes = 0;
  /// Of a projector's tensors, wherever they are.
  std::int64_t projector_bytes = 0;
  ModelInfo info;
  /// How a command names the model, and the companions that Ollama's store adds to it.
  Deployment named;
  /// From a Modelfile.
  std::map<std::string, std::int64_t> parameters;
  /// The values that give the library its outlines, by llama-server's settings.
  std::map<std::string, std::string> outlined;
  std::vector<OutlineFile> files;
};

/// Throws InputError.
GgufSource load_gguf_source(const Request& request);

}  // namespace memprof::llama_cpp
