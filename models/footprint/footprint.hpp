// What a model's weights and each layer's cache take, by formula. The rules for engines, the
// roofline and `top` all size them here.
#pragma once

#include "base/units.hpp"
#include "kernels/format.hpp"
#include "models/footprint/style.hpp"

namespace memprof {

inline std::int64_t float_bytes_of(Dtype floats) { return floats == Dtype::fp32 ? 4 : 2; }

/// Unset for a dtype that memprof does not itself quantise to.
std::optional<kernels::Format> kernel_format(Dtype dtype);

double matrix_bytes(const ModelSpec& model, const LinearSpec& linear, Dtype dtype);
/// The matrices alone.
double weight_bytes(const ModelSpec& model, Dtype dtype);

/// What one layer caches of one sequence: so much for each token, or a state of a fixed size. All 0
/// for a layer with no cache of its own.
struct CacheLayout {
  /// With its key in the index, unless tokens are pooled.
  std::int64_t token_bytes = 0;
  /// The tokens that it needs. 0 is all.
  std::int64_t window = 0;
  /// As Scoring's.
  bool chunked = false;
  /// The index's part of a token, or of a pooled entry.
  std::int64_t index_bytes = 0;
  /// Above 0, each so many tokens also leave an entry for good: a token's bytes and the index's.
  std::int64_t pooled_tokens = 0;
  /// What each of the last `pending_tokens` holds until it is pooled, and the index's part of that.
  std::int64_t pending_tokens = 0;
  std::int64_t pending_bytes = 0;
  std::int64_t pending_index_bytes = 0;
  /// Recurrent matrices, and the last inputs of their convolution.
  std::int64_t matrix_bytes = 0;
  std::int64_t convolution_bytes = 0;

  std::int64_t state_bytes() const { return matrix_bytes + convolution_bytes; }
  bool empty() const { return token_bytes == 0 && state_bytes() == 0; }
  /// For a sequence of `tokens`, with no paging.
  double bytes(std::int64_t tokens) const;
  auto operator<=>(const CacheLayout&) const = default;
};
CacheLayout cache_layout(const MixerSpec& mixer, std::int64_t float_bytes, KvDtype kv_dtype,
                         const ExecutionStyle& style = serving_style);

/// All layers', for one sequence of `tokens`, with no paging.
double cache_bytes(const ModelSpec& model, std::int64_t tokens, std::int64_t float_bytes,
                   KvDtype kv_dtype);

}  // namespace memprof
