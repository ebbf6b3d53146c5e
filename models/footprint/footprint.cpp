#include "models/footprint/footprint.hpp"

#include <cmath>

#include "base/units.hpp"

namespace memprof {
namespace {

constexpr std::int64_t fp32_bytes = 4;
/// DeepSeek's FP8 caches have a scale for each so many values: an FP32 one, or in V4 a byte.
constexpr std::int64_t scaled_values = 128;
constexpr std::int64_t scaled_values_in_v4 = 64;

std::int64_t scaled_fp8_bytes(std::int64_t values) {
  return values + divide_up(values, scaled_values) * fp32_bytes;
}

/// FlashMLA's fp8_ds_mla layouts, whose rotated part stays in 16 bits. V4's scales have a byte of
/// padding.
std::int64_t sparse_fp8_bytes(const LatentAttentionSpec& a) {
  return 2 * a.rotated_dim + (a.output_groups > 0
                                  ? a.latent_dim + a.latent_dim / scaled_values_in_v4 + 1
                                  : scaled_fp8_bytes(a.latent_dim));
}

/// For attention that keeps `token_bytes` of a token beside its index, from `width` values.
CacheLayout token_layout(const Scoring& a, std::int64_t token_bytes, std::int64_t width,
                         std::int64_t float_bytes) {
  const SparseSpec& sparse = a.sparse;
  CacheLayout cache{.token_bytes = token_bytes,
                    .window = a.window,
                    .chunked = a.chunked,
                    .index_bytes = sparse.fp8_index ? scaled_fp8_bytes(sparse.index_dim)
                                                    : sparse.index_dim * float_bytes,
                    .pooled_tokens = sparse.pooled_tokens};
  if (sparse.pooled_tokens == 0) {
    cache.token_bytes += cache.index_bytes;
    return cache;
  }
  // As vLLM's CompressorStateCache: a value and its score in FP32, for each entry that it joins.
  const std::int64_t each = 2 * sparse.pooled_spans() * fp32_bytes;
  cache.pending_tokens = sparse.pooled_spans() * sparse.pooled_tokens;
  cache.pending_index_bytes = each * sparse.index_dim;
  cache.pending_bytes = each * width + cache.pending_index_bytes;
  return cache;
}

}  // namespace

std::optional<kernels::Format> kernel_format(Dtype dtype) {
  if (dtype == Dtype::int8) return kernels::Format::int8;
  if (dtype == Dtype::int4) return kernels::Format::int4;
  if (dtype == Dtype::fp8) return kernels::Format::fp8;
  return std::nullopt;
}

double matrix_bytes(const ModelSpec& model, const LinearSpec& linear, Dtype dtype) {
  const double float_bytes =
      real(linear.fp32 ? fp32_bytes : float_bytes_of(float_dtype(model, dtype)));
  if (dtype == Dtype::stored && linear.storage) {
    double bytes = 0;
    for (const StoredArray& array : stored_arrays(*linear.storage, linear.part_rows(),
                                                  linear.columns, std::llround(float_bytes))) {
      bytes += real(array.bytes()) * real(std::ssize(linear.parts));
    }
    return bytes;
  }
  const auto format = kernel_format(dtype);
  if (!format || !linear.quantizable) return real(linear.rows * linear.columns) * float_bytes;
  return real(linear.rows * (kernels::row_bytes(*format, linear.columns) +
                             4 * kernels::scales_per_row(*format, linear.columns)));
}

double weight_bytes(const ModelSpec& model, Dtype dtype) {
  double total = 0;
  for (const LinearSpec* linear : linears_of(model)) total += matrix_bytes(model, *linear, dtype);
  return total;
}

double CacheLayout::bytes(std::int64_t tokens) const {
  const std::int64_t held = window > 0 ? std::min(tokens, window) : tokens;
  const std::int64_t entries = pooled_tokens > 0 ? tokens / pooled_tokens : 0;
  return real(held) * real(token_bytes) + real(entries) * real(token_bytes + index_bytes) +
         real(std::min(tokens, pending_tokens) * pending_bytes + state_bytes());
}

CacheLayout cache_layout(const MixerSpec& mixer, std::int64_t float_bytes, KvDtype kv_dtype,
                         const ExecutionStyle& style) {
  // In INT8, each cached vector has a scale.
  const auto bytes_of = [&](std::int64_t vectors, std::int64_t elements) {
    return elements * (kv_dtype == KvDtype::model ? float_bytes : 1) +
           (kv_dtype == KvDtype::int8 ? vectors * float_bytes : 0);
  };
  if (const auto* a = std::get_if<AttentionSpec>(&mixer)) {
    if (a->borrows_cache) return {};
    const std::int64_t width = a->head_dim + a->value_dim;
    return token_layout(*a, a->kv_heads * bytes_of(2, width), width, float_bytes);
  }
  if (const auto* a = std::get_if<LatentAttentionSpec>(&mixer)) {
    const std::int64_t width = a->latent_dim + a->rotated_dim;
    if (a->output_groups > 0 || (a->sparse.picked > 0 && kv_dtype == KvDtype::fp8))
      return token_layout(*a, sparse_fp8_bytes(*a), width, float_bytes);
    return token_layout(*a,
                        style.caches_latent ? bytes_of(1, width)
                                            : a->heads * bytes_of(2, a->key_dim() + a->value_dim),
                        width, float_bytes);
  }
  const auto& a = std::get<LinearAttentionSpec>(mixer);
  const std::int64_t state_float =
      has_fp32_state(a, style) ? float_bytes_of(Dtype::fp32) : float_bytes;
  return {.matrix_bytes = a.value_heads * a.key_dim * a.value_dim * state_float,
          .convolution_bytes = a.channels() * (a.taps() - 1) * float_bytes};
}

double cache_bytes(const ModelSpec& model, std::int64_t tokens, std::int64_t float_bytes,
                   KvDtype kv_dtype) {
  double bytes = 0;
  for (const LayerSpec& layer : model.layers)
    bytes += cache_layout(layer.mixer, float_bytes, kv_dtype).bytes(tokens);
  return bytes;
}

}  // namespace memprof
