// Self-attention, called as Transformers calls it.
#pragma once

#include <ATen/SDPBackend.h>

#include <functional>

#include "models/decoder/mixer.hpp"

namespace memprof::decoder {

/// Each is [batch, heads, tokens, width].
struct Heads {
  at::Tensor q;
  at::Tensor k;
  at::Tensor v;

  std::int64_t groups() const { return q.size(1) / k.size(1); }
};

/// With a copy of each KV head for every query head in its group.
Heads with_repeated_kv(const Heads& h);

/// [batch, heads, tokens, width] -> [batch, tokens, heads, width]
inline at::Tensor by_token(const at::Tensor& values) { return values.transpose(1, 2).contiguous(); }

/// The kernel that SDPA would take, which is also noted in the log.
at::SDPBackend choose_kernel(const Heads& h, const AttentionInputs& in, double scale, bool causal);

/// Attends over heads that may have been regrouped, with the queries still in their order. It gets
/// `causal` only where there is no mask.
using FusedKernel = std::function<at::Tensor(const Heads& h, bool causal)>;

/// Hands grouped heads to `kernel` in the way that the options ask for. The result is by token.
at::Tensor fused_attention(const Heads& h, const AttentionInputs& in, const FusedKernel& kernel);

/// Fused or eager. The values are by token.
AttentionOutput attend(const Heads& h, const AttentionInputs& in, const Scoring& scoring);

class SelfAttention : public Mixer {
 public:
  SelfAttention(const AttentionSpec& spec, const Loader& loader);

  LayerCache start(const Workload& workload, at::TensorOptions options) const override;
  AttentionOutput operator()(const at::Tensor& x, const AttentionInputs& in,
                             LayerCache& cache) const override;

 protected:
  /// Q, K or V, from a matrix of its own.
  at::Tensor project(std::size_t index, const at::Tensor& x, std::int64_t batch) const;
  /// Rotates the heads, and replaces the keys and values with all that are in the cache.
  void add_past(Heads& h, const AttentionInputs& in, LayerCache& cache) const;
  virtual AttentionOutput weigh(const Heads& h, const AttentionInputs& in) const;

  const AttentionSpec& spec_;
  std::vector<Linear> projections_;
  Linear output_;
  std::vector<Norm> head_norms_;
};

/// Qwen3-Next's and Qwen3.5's: the query's matrix also makes a gate for each head's output.
class GatedAttention : public SelfAttention {
 public:
  using SelfAttention::SelfAttention;

  AttentionOutput operator()(const at::Tensor& x, const AttentionInputs& in,
                             LayerCache& cache) const override;
};

/// Gemma 4's: the values are normalised too, and may come from the keys' matrix.
class NormedAttention : public SelfAttention {
 public:
  using SelfAttention::SelfAttention;

  AttentionOutput operator()(const at::Tensor& x, const AttentionInputs& in,
                             LayerCache& cache) const override;
};

}  // namespace memprof::decoder
