#include "models/decoder/latent_attention.hpp"

#include <ATen/ops/cat.h>

#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {

LatentAttention::LatentAttention(const LatentAttentionSpec& spec, const Loader& loader)
    : spec_(spec) {
  if (spec.query_compression) query_compression_ = loader.load(*spec.query_compression);
  if (spec.query_norm) query_norm_ = loader.load(*spec.query_norm);
  query_ = loader.load(spec.query);
  compression_ = loader.load(spec.compression);
  latent_norm_ = loader.load(spec.latent_norm);
  expansion_ = loader.load(spec.expansion);
  output_ = loader.load(spec.output);
}

LayerCache LatentAttention::start(const Workload& workload, at::TensorOptions options) const {
  const ExecutionStyle& runtime = style_of(workload.options);
  if (runtime.caches_latent && !runtime.absorbs_latent) {
    return {.keys = {{.heads = 1, .width = spec_.latent_dim}, workload, options},
            .values = {{.heads = 1, .width = spec_.rotated_dim}, workload, options}};
  }
  if (runtime.caches_latent) {
    return {
        .keys = {{.heads = 1, .width = spec_.latent_dim + spec_.rotated_dim}, workload, options}};
  }
  return {.keys = {{.heads = spec_.heads, .width = spec_.key_dim()}, workload, options},
          .values = {{.heads = spec_.heads, .width = spec_.value_dim}, workload, options}};
}

at::Tensor LatentAttention::rotated_part(const at::Tensor& x, const AttentionInputs& in) const {
  at::Tensor part = columns(x, x.size(-1) - spec_.rotated_dim, spec_.rotated_dim);
  // Queries and keys are put in the same new order, which their products do not see.
  if (spec_.interleaved_rope) part = part.unflatten(-1, {-1, 2}).transpose(-1, -2).flatten(-2);
  return rotate(part, *in.rotation, /*partial=*/false);
}

AttentionOutput LatentAttention::expanded(const at::Tensor& q, const at::Tensor& compressed,
                                          const AttentionInputs& in, LayerCache& cache) const {
  const std::int64_t plain = spec_.plain_dim;
  const at::Tensor keys_values =
      heads_of(expansion_(latent_norm_(columns(compressed, 0, spec_.latent_dim))), in.batch, 0,
               spec_.heads, plain + spec_.value_dim);
  const at::Tensor q_rotated = rotated_part(q, in);
  const at::Tensor k_rotated =
      rotated_part(heads_of(compressed, in.batch, 0, 1, compressed.size(1)), in)
          .expand({-1, spec_.heads, -1, -1});
  Heads h{.q = at::cat({columns(q, 0, plain), q_rotated}, -1),
          .k = at::cat({columns(keys_values, 0, plain), k_rotated}, -1),
          .v = columns(keys_values, plain, spec_.value_dim)};
  h = {.q = h.q, .k = cache.keys.append(h.k, in.past), .v = cache.values.append(h.v, in.past)};

  AttentionOutput out = attend(h, in, spec_);
  out.values = output_(out.values.view({compressed.size(0), -1}));
  return out;
}

AttentionOutput LatentAttention::reexpanded(const at::Tensor& q, const at::Tensor& compressed,
                                            const AttentionInputs& in, LayerCache& cache) const {
  const std::int64_t plain = spec_.plain_dim;
  const at::Tensor shared = heads_of(compressed, in.batch, 0, 1, compressed.size(1));
  at::Tensor latent = latent_norm_(columns(shared, 0, spec_.latent_dim));
  const at::Tensor q_rotated = rotated_part(q, in);
  at::Tensor k_rotated = rotated_part(shared, in);
  latent = cache.keys.append(latent, in.past);
  k_rotated = cache.values.append(k_rotated, in.past);
  Heads h{.q = at::cat({columns(q, 0, plain), q_rotated}, -1)};
  h.v =
      heads_of(expansion_(latent.flatten(0, 2)), in.batch, 0, spec_.heads, plain + spec_.value_dim);
  h.k = at::cat({columns(h.v, 0, plain), k_rotated.expand({-1, spec_.heads, -1, -1})}, -1);
  h.v = columns(h.v, plain, spec_.value_dim);
  AttentionOutput out = attend(h, in, spec_);
  out.values = output_(out.values.view({compressed.size(0), -1}));
  return out;
}

AttentionOutput LatentAttention::absorbed(const at::Tensor& q, const at::Tensor& compressed,
                                          const AttentionInputs& in, LayerCache& cache) const {
  const std::int64_t plain = spec_.plain_dim;
  const std::int64_t latent = spec_.latent_dim;
  const at::Tensor shared = heads_of(compressed, in.batch, 0, 1, compressed.size(1));
  const at::Tensor cached = cache.keys.append(
      at::cat({latent_norm_(columns(shared, 0, latent)), rotated_part(shared, in)}, -1), in.past);

  const at::Tensor expansion = expansion_.dense(q.scalar_type()).view({spec_.heads, -1, latent});
  // [heads, batch * tokens, width], for a product with each head's own matrix.
  at::Tensor y = columns(q, 0, plain).transpose(0, 1).flatten(1, 2);
  y = y.bmm(expansion.narrow(1, 0, plain)).unflatten(1, {in.batch, -1}).transpose(0, 1);
  y = at::cat({y, rotated_part(q, in)}, -1);
  // The rotated columns of the result are dropped, but every fused kernel takes equal widths.
  y = attend({.q = y, .k = cached, .v = cached}, in, spec_).values;
  y = columns(y, 0, latent).flatten(0, 1).transpose(0, 1);
  y = y.bmm(expansion.narrow(1, plain, spec_.value_dim).transpose(1, 2));
  y = y.transpose(0, 1).flatten(1, 2);
  return {.values = output_(y)};
}

AttentionOutput LatentAttention::operator()(const at::Tensor& x, const AttentionInputs& in,
                                            LayerCache& cache) const {
  at::Tensor q = query_compression_ ? query_norm_((*query_compression_)(x)) : x;
  q = heads_of(query_(q), in.batch, 0, spec_.heads, spec_.key_dim());
  const at::Tensor compressed = compression_(x);
  const ExecutionStyle& runtime = style_of(in.options);
  if (runtime.absorbs_latent) return absorbed(q, compressed, in, cache);
  return runtime.caches_latent ? reexpanded(q, compressed, in, cache)
                               : expanded(q, compressed, in, cache);
}

}  // namespace memprof::decoder
