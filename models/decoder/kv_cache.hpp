// What one layer remembers. Keys and values are [batch, KV heads, tokens, width].
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>

#include "models/runtimes/runtime.hpp"

namespace memprof::decoder {

/// How many of `past` tokens the next one can see. A `window` of 0 is none.
constexpr std::int64_t visible_past(std::int64_t past, std::int64_t window) {
  return window > 0 && past >= window ? window - 1 : past;
}

/// The tokens that a static cache has room for.
constexpr std::int64_t static_capacity(const Workload& workload, std::int64_t window) {
  return window > 0 && window < workload.context ? window : workload.context;
}

inline bool attends_to_whole_buffer(const RunnerOptions& options) {
  return style_of(options).attends_to_unwritten_cache && options.kv_cache == KvCache::preallocated;
}

/// One tensor that grows along its tokens.
class TokenBuffer {
 public:
  /// Grows by concatenation, as Transformers' DynamicCache does.
  explicit TokenBuffer(std::int64_t window = 0) : window_(window) {}
  /// Writes into that storage, as a ring once that is full. With `whole`, append returns the
  /// unwritten part too.
  TokenBuffer(std::int64_t window, std::function<at::Tensor()> make_storage, bool whole)
      : window_(window), make_storage_(std::move(make_storage)), whole_(whole) {}

  /// Else the first append does.
  void allocate() { tokens_ = make_storage_(); }

  /// Returns the visible past, then `fresh`. For a single fresh token the order may be rotated,
  /// which attention does not mind.
  at::Tensor append(const at::Tensor& fresh, std::int64_t past);

 private:
  friend struct LayerCache;

  at::Tensor append_to_ring(const at::Tensor& fresh, std::int64_t past);

  std::int64_t window_;
  std::function<at::Tensor()> make_storage_;
  bool whole_ = false;
  at::Tensor tokens_;
};

struct CacheShape {
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t window = 0;
};

/// Keys or values: as they are; as INT8 with a scale for each token and head; or as FP8 with none.
class CachedStates {
 public:
  CachedStates() = default;
  CachedStates(const CacheShape& shape, const Workload& workload, at::TensorOptions options);

  at::Tensor append(const at::Tensor& fresh, std::int64_t past);

 private:
  friend struct LayerCache;

  at::Tensor widened(const at::Tensor& narrow, at::ScalarType type) const;

  KvDtype dtype_ = KvDtype::model;
  /// The most tokens that `widened` makes room for ahead of need.
  std::int64_t scratch_tokens_ = 0;
  TokenBuffer values_;
  TokenBuffer scales_;
};

/// Each kind of layer uses the members that it needs.
struct LayerCache {
  CachedStates keys;
  CachedStates values;
  /// Linear attention's: [batch, inputs, channels] and [batch, heads, key width, value width].
  at::Tensor recent_inputs;
  at::Tensor state;

  /// All that a layer changes.
  std::array<at::Tensor*, 6> tensors() {
    return {&keys.values_.tokens_,   &keys.scales_.tokens_, &values.values_.tokens_,
            &values.scales_.tokens_, &recent_inputs,        &state};
  }
};

}  // namespace memprof::decoder
