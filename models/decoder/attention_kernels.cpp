#include "models/decoder/attention_kernels.hpp"

#include <ATen/ops/_efficient_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/empty.h>

#include <limits>

namespace memprof::decoder {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();
/// The efficient kernel's custom_mask_type.
constexpr std::int64_t causal_from_bottom_right = 2;
/// SDPA pads narrower heads for the flash kernel, which itself takes only multiples of this.
constexpr std::int64_t flash_alignment = 8;

/// The mask as a term to add, with rows that are aligned as the efficient kernel needs.
std::optional<at::Tensor> as_bias(const at::Tensor& mask, const Heads& h) {
  if (!mask.defined()) return std::nullopt;
  const std::int64_t keys = mask.size(3);
  return at::empty({1, 1, mask.size(2), (keys + 15) / 16 * 16}, h.q.options())
      .narrow(3, 0, keys)
      .fill_(hidden_score)
      .masked_fill_(mask, 0)
      .expand({h.q.size(0), h.q.size(1), h.q.size(2), keys});
}

Attended math_kernel(const Heads& h, const at::Tensor& mask, double scale, bool causal) {
  at::Tensor scores = h.q.to(at::kFloat).matmul(h.k.to(at::kFloat).transpose(2, 3)).mul_(scale);
  if (mask.defined()) scores.masked_fill_(mask.logical_not(), hidden_score);
  if (causal) {
    const at::Tensor future =
        scores.new_ones({h.q.size(2), h.k.size(2)}, at::kBool).triu_(1 + h.k.size(2) - h.q.size(2));
    scores.masked_fill_(future, hidden_score);
  }
  const at::Tensor log_sums = scores.logsumexp(-1);
  scores.sub_(log_sums.unsqueeze(-1)).exp_();
  return {.values = scores.matmul(h.v.to(at::kFloat)).to(h.q.scalar_type()), .log_sums = log_sums};
}

}  // namespace

Attended attend_with_sums(const Heads& h, const AttentionInputs& in, double scale, bool causal) {
  // SDPA would refuse the flash kernel for a causal step after a past, which it aligns otherwise.
  const at::SDPBackend kernel = choose_kernel(h, in, scale, causal && h.q.size(2) == h.k.size(2));
  if (kernel == at::SDPBackend::efficient_attention) {
    const auto out = at::_efficient_attention_forward(
        h.q.transpose(1, 2), h.k.transpose(1, 2), h.v.transpose(1, 2), as_bias(in.mask, h), {}, {},
        {}, {}, 0.0, causal ? causal_from_bottom_right : 0, /*compute_log_sumexp=*/true, scale);
    return {.values = std::get<0>(out).transpose(1, 2),
            .log_sums = std::get<1>(out).narrow(2, 0, h.q.size(2))};
  }
  if (kernel == at::SDPBackend::flash_attention && h.q.is_cpu()) {
    const auto [values, log_sums] = at::_scaled_dot_product_flash_attention_for_cpu(
        h.q, h.k, h.v, 0.0, causal, as_bias(in.mask, h), scale);
    return {.values = values, .log_sums = log_sums};
  }
  if (kernel != at::SDPBackend::flash_attention || h.q.size(3) % flash_alignment != 0)
    return math_kernel(with_repeated_kv(h), in.mask, scale, causal);
  const auto out = at::_scaled_dot_product_flash_attention(h.q, h.k, h.v, 0.0, causal,
                                                           /*return_debug_mask=*/false, scale);
  return {.values = std::get<0>(out), .log_sums = std::get<1>(out)};
}

}  // namespace memprof::decoder
