#include "models/decoder/sink_attention.hpp"

#include <ATen/ops/cat.h>

#include "models/decoder/attention_kernels.hpp"

namespace memprof::decoder {

SinkAttention::SinkAttention(const AttentionSpec& spec, const TensorSpec& sinks,
                             const Loader& loader)
    : SelfAttention(spec, loader), sinks_(loader.load(sinks).view({1, -1, 1})) {}

AttentionOutput SinkAttention::eager(const Heads& grouped, const AttentionInputs& in) const {
  if (in.kernels != nullptr) in.kernels->insert("eager");
  const Heads h = with_repeated_kv(grouped);
  at::Tensor scores = h.q.matmul(h.k.transpose(2, 3));
  scores = scores.mul(spec_.scale);
  scores = scores.add(in.mask);
  at::Tensor with_sinks =
      at::cat({scores, sinks_.unsqueeze(-1).expand({in.batch, -1, h.q.size(2), -1})}, -1);
  with_sinks = with_sinks.sub(with_sinks.amax(-1, true));
  scores = with_sinks.softmax(-1).narrow(-1, 0, h.k.size(2));
  return {.values = by_token(scores.matmul(h.v)), .probabilities = scores};
}

AttentionOutput SinkAttention::weigh(const Heads& h, const AttentionInputs& in) const {
  if (in.options.attention == Attention::eager) return eager(h, in);
  at::Tensor log_sums;
  const at::Tensor values = fused_attention(h, in, [&](const Heads& passed, bool causal) {
    const Attended out = attend_with_sums(passed, in, spec_.scale, causal);
    log_sums = out.log_sums.reshape({in.batch, spec_.heads, -1});
    return out.values;
  });
  // The keys keep sum / (sum + e^sink) of the softmax.
  return {.values = values.mul_(log_sums.sub(sinks_).sigmoid_().transpose(1, 2).unsqueeze(-1))};
}

}  // namespace memprof::decoder
