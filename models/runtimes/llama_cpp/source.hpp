// Reads the header of the model that a request names.
#pragma once

#include "memprof/job.hpp"
#include "models/formats/gguf/gguf.hpp"

namespace memprof::llama_cpp {

struct GgufSource {
  Gguf gguf;
  ModelInfo info;
  /// For llama-server's -m. Empty for a model on the hub.
  std::string path;
  /// For each run.
  std::vector<Finding> findings;
};

/// Throws InputError.
GgufSource load_gguf_source(const Request& request);

}  // namespace memprof::llama_cpp
