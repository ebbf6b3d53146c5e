// What llama.cpp keeps of each sequence in each layer: keys, values and recurrent state.
#pragma once

#include "memprof/workload.hpp"
#include "models/formats/gguf/gguf.hpp"

namespace memprof::llama_cpp {

/// llama.cpp rounds each cache up to a multiple of this many cells.
inline constexpr std::int64_t cell_step = 256;
/// Over all the slots.
inline constexpr std::int64_t most_cells = 1 << 28;

/// What llama-server makes without -np.
inline constexpr std::int64_t usual_slots = 4;
inline constexpr std::int64_t usual_ubatch = 512;

/// What decides the size of llama.cpp's cache.
struct CacheSettings {
  /// Over all the slots, as -c is.
  std::int64_t context_tokens = 0;
  std::int64_t slots = 1;
  /// Whether the slots share one cache.
  bool unified = false;
  std::int64_t micro_batch = usual_ubatch;
  bool full_windows = false;
  std::string key_type = "f16";
  std::string value_type = "f16";
  bool flash_attention = true;
};

/// With no command's -np and -c, a slot of the context for each of the batch.
CacheSettings cache_settings(const Workload& workload);

struct LayerCache {
  bool windowed = false;
  /// Elements of one head. Zero where the layer has no attention.
  std::int64_t key_length = 0;
  std::int64_t value_length = 0;
  /// Over all the slots. Zero where the layer reads an earlier one's.
  std::int64_t key_bytes = 0;
  std::int64_t value_bytes = 0;
  std::int64_t state_bytes = 0;
};

struct LlamaCache {
  /// Each slot has a stream of cells to itself, unless the cache is unified.
  std::int64_t streams = 1;
  std::int64_t cells = 0;
  std::int64_t window_cells = 0;
  /// Zero when no layer has one.
  std::int64_t window = 0;
  /// The file has a window, and does not say which layers use it, so none does here.
  bool is_upper_bound = false;
  /// Those that run. The last blocks of some files only draft tokens.
  std::vector<LayerCache> layers;
  /// Of all that they hold.
  std::int64_t bytes = 0;
};

/// Throws InputError, with a clause that says why there is no rule for this model.
LlamaCache llama_cache(const Gguf& gguf, const CacheSettings& settings);

/// Throws InputError for a size that only a damaged header can give.
std::int64_t plausible_bytes(double bytes);

}  // namespace memprof::llama_cpp
