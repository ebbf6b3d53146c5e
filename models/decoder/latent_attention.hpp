// DeepSeek's latent attention. The runtime decides what its cache holds.
#pragma once

#include "models/decoder/attention.hpp"

namespace memprof::decoder {

class LatentAttention : public Mixer {
 public:
  LatentAttention(const LatentAttentionSpec& spec, const Loader& loader);

  LayerCache start(const Workload& workload, at::TensorOptions options) const override;
  AttentionOutput operator()(const at::Tensor& x, const AttentionInputs& in,
                             LayerCache& cache) const override;

 private:
  /// As Transformers: caches the latent, and expands all of it at each step.
  AttentionOutput reexpanded(const at::Tensor& q, const at::Tensor& compressed,
                             const AttentionInputs& in, LayerCache& cache) const;
  /// As Transformers 5.9: expands the latent, and caches every head's keys and values.
  AttentionOutput expanded(const at::Tensor& q, const at::Tensor& compressed,
                           const AttentionInputs& in, LayerCache& cache) const;
  /// As serving engines: caches the latent, and applies the expansion to the queries and the
  /// results instead, so that all heads attend to the one cached vector.
  AttentionOutput absorbed(const at::Tensor& q, const at::Tensor& compressed,
                           const AttentionInputs& in, LayerCache& cache) const;
  /// The last `rotated_dim` columns of [batch, heads, tokens, width], rotated.
  at::Tensor rotated_part(const at::Tensor& x, const AttentionInputs& in) const;

  const LatentAttentionSpec& spec_;
  std::optional<Linear> query_compression_;
  Norm query_norm_;
  Linear query_;
  Linear compression_;
  Norm latent_norm_;
  Linear expansion_;
  Linear output_;
};

}  // namespace memprof::decoder
