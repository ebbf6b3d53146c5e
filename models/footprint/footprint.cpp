#include "models/footprint/footprint.hpp"

#include <cmath>

namespace memprof {

std::optional<kernels::Format> kernel_format(Dtype dtype) {
  if (dtype == Dtype::int8) return kernels::Format::int8;
  if (dtype == Dtype::int4) return kernels::Format::int4;
  if (dtype == Dtype::fp8) return kernels::Format::fp8;
  return std::nullopt;
}

double matrix_bytes(const ModelSpec& model, const LinearSpec& linear, Dtype dtype) {
  const double float_bytes = real(float_bytes_of(float_dtype(model, dtype)));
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

CacheLayout cache_layout(const MixerSpec& mixer, std::int64_t float_bytes, KvDtype kv_dtype,
                         const ExecutionStyle& style) {
  // In INT8, each cached vector has a scale.
  const auto bytes_of = [&](std::int64_t vectors, std::int64_t elements) {
    return elements * (kv_dtype == KvDtype::model ? float_bytes : 1) +
           (kv_dtype == KvDtype::int8 ? vectors * float_bytes : 0);
  };
  if (const auto* a = std::get_if<AttentionSpec>(&mixer))
    return {.token_bytes = a->kv_heads * bytes_of(2, 2 * a->head_dim), .window = a->window};
  if (const auto* a = std::get_if<LatentAttentionSpec>(&mixer)) {
    return {.token_bytes = style.caches_latent
                               ? bytes_of(1, a->latent_dim + a->rotated_dim)
                               : a->heads * bytes_of(2, a->key_dim() + a->value_dim)};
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
  for (const LayerSpec& layer : model.layers) {
    const CacheLayout cache = cache_layout(layer.mixer, float_bytes, kv_dtype);
    const std::int64_t held = cache.window > 0 ? std::min(tokens, cache.window) : tokens;
    bytes += real(held) * real(cache.token_bytes) + real(cache.state_bytes());
  }
  return bytes;
}

}  // namespace memprof
