// The size of a KV cache, worked out from a model's shapes and a server's settings.
#pragma once

#include "cli/top/snapshot.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/formats/gguf.hpp"

namespace memprof::top {

/// What decides the size of llama.cpp's cache.
struct CacheSettings {
  /// Over all the slots, as -c is.
  std::int64_t context_tokens = 0;
  std::int64_t slots = 1;
  /// Whether the slots share one cache.
  bool unified = false;
  std::int64_t micro_batch = 512;
  bool full_windows = false;
  std::string key_type = "f16";
  std::string value_type = "f16";
};

/// One of the model's own settings, as "block_count" for "llama.block_count".
Count setting_of(const Gguf& gguf, const std::string& name);

/// Adds an estimate of the cache to `llm`, or a note on why there is none.
void estimate_cache(const Gguf& gguf, const CacheSettings& settings, Inspection& llm);

/// For one sequence of `tokens`, with each layer holding no more than its window.
std::int64_t cache_bytes(const ModelSpec& model, std::int64_t tokens, std::int64_t element_bytes);

}  // namespace memprof::top
