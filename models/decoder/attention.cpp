#include "models/decoder/attention.hpp"

#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <array>

#include "kernels/small_steps.hpp"
#include "models/decoder/attention_kernels.hpp"
#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {
namespace {

const char* kernel_name(at::SDPBackend choice) {
  switch (choice) {
    case at::SDPBackend::flash_attention:
      return "flash";
    case at::SDPBackend::efficient_attention:
      return "efficient";
    case at::SDPBackend::cudnn_attention:
      return "cudnn";
    default:
      return "math";
  }
}

std::optional<at::Tensor> mask_of(const AttentionInputs& in) {
  return in.mask.defined() ? std::optional(in.mask) : std::nullopt;
}

at::Tensor spread(const at::Tensor& states, std::int64_t groups) {
  return states.unsqueeze(2).expand({-1, -1, groups, -1, -1});
}

/// Grouped heads without copying them, on any fused kernel, as serving engines have it.
at::Tensor shared_kv_attention(const Heads& h, const FusedKernel& kernel, bool causal) {
  const at::IntArrayRef shape = h.q.sizes();
  const std::int64_t groups = h.groups();
  if (shape[2] == 1) {
    // A group's heads become the queries of one head.
    const at::Tensor q = h.q.reshape({shape[0], -1, groups, shape[3]});
    return kernel({.q = q, .k = h.k, .v = h.v}, false).reshape(shape);
  }
  // Each KV head becomes a sequence of its own, whose heads all point at it.
  const Heads split{.q = h.q.reshape({-1, groups, shape[2], shape[3]}),
                    .k = spread(h.k.flatten(0, 1).unsqueeze(1), groups).squeeze(1),
                    .v = spread(h.v.flatten(0, 1).unsqueeze(1), groups).squeeze(1)};
  return kernel(split, causal).reshape(shape);
}

AttentionOutput eager_attention(const Heads& grouped, const AttentionInputs& in,
                                const Scoring& spec) {
  if (in.kernels != nullptr) in.kernels->insert("eager");
  const Heads h = with_repeated_kv(grouped);
  at::Tensor scores = h.q.matmul(h.k.transpose(2, 3));
  scores = scores.mul(spec.scale);
  if (spec.softcap > 0) {
    scores = scores.div(spec.softcap);
    scores = scores.tanh();
    scores = scores.mul(spec.softcap);
  }
  scores = scores.add(in.mask);
  scores =
      spec.fp32_softmax ? scores.softmax(-1, at::kFloat).to(h.q.scalar_type()) : scores.softmax(-1);
  return {.values = by_token(scores.matmul(h.v)), .probabilities = scores};
}

}  // namespace

Heads with_repeated_kv(const Heads& h) {
  if (h.groups() == 1) return h;
  return {.q = h.q,
          .k = spread(h.k, h.groups()).flatten(1, 2),
          .v = spread(h.v, h.groups()).flatten(1, 2)};
}

at::SDPBackend choose_kernel(const Heads& h, const AttentionInputs& in, double scale, bool causal) {
  const auto choice = static_cast<at::SDPBackend>(
      at::_fused_sdp_choice(h.q, h.k, h.v, mask_of(in), 0.0, causal, scale, h.groups() > 1));
  if (in.kernels != nullptr) in.kernels->insert(kernel_name(choice));
  return choice;
}

at::Tensor fused_attention(const Heads& h, const AttentionInputs& in, const FusedKernel& kernel) {
  const ExecutionStyle& runtime = style_of(in.options);
  const bool repeats_always = in.options.attention == Attention::repeat_kv;
  const std::int64_t tokens = h.q.size(2);
  const bool causal = tokens > 1 && !in.mask.defined();
  // No fused kernel takes grouped heads together with a mask, or wider than this.
  const bool must_ungroup = in.mask.defined() || h.k.size(3) > 256;
  // The CPU's kernel widens the keys anew for each head, and packing changes no memory there.
  const bool packs =
      tokens == 1 && (must_ungroup ? runtime.packs_masked_queries : kernels::is_cpu_half(h.q));
  if ((runtime.shares_kv_heads || packs) && !repeats_always && h.groups() > 1) {
    return by_token(shared_kv_attention(h, kernel, causal));
  }
  Heads passed = repeats_always || must_ungroup ? with_repeated_kv(h) : h;
  if (causal && in.past == 0 && passed.k.size(2) > tokens) {
    passed = {.q = h.q, .k = passed.k.narrow(2, 0, tokens), .v = passed.v.narrow(2, 0, tokens)};
  }
  return by_token(kernel(passed, causal));
}

// The fused kernels have no soft cap. A runtime that takes them all the same leaves it out.
AttentionOutput attend(const Heads& h, const AttentionInputs& in, const Scoring& scoring) {
  if (in.options.attention == Attention::eager) return eager_attention(h, in, scoring);
  const auto sdpa = [&](const Heads& passed, bool causal) {
    if (causal && passed.k.size(2) > passed.q.size(2))
      return attend_with_sums(passed, in, scoring.scale, causal).values;
    if (in.kernels != nullptr) choose_kernel(passed, in, scoring.scale, causal);
    return at::scaled_dot_product_attention(passed.q, passed.k, passed.v, mask_of(in), 0.0, causal,
                                            scoring.scale, passed.groups() > 1);
  };
  return {.values = fused_attention(h, in, sdpa)};
}

SelfAttention::SelfAttention(const AttentionSpec& spec, const Loader& loader)
    : spec_(spec),
      projections_(loader.load(spec.projections)),
      output_(loader.load(spec.output)),
      head_norms_(loader.load(spec.head_norms)) {}

LayerCache SelfAttention::start(const Workload& workload, at::TensorOptions options) const {
  const CacheShape shape{.heads = spec_.kv_heads, .width = spec_.head_dim, .window = spec_.window};
  return {.keys = {shape, workload, options}, .values = {shape, workload, options}};
}

at::Tensor SelfAttention::project(std::size_t index, const at::Tensor& x,
                                  std::int64_t batch) const {
  at::Tensor y = projections_[index](x);
  if (index < head_norms_.size()) y = head_norms_[index](y.view({-1, spec_.head_dim})).view_as(y);
  return heads_of(y, batch, 0, y.size(1) / spec_.head_dim, spec_.head_dim);
}

void SelfAttention::add_past(Heads& h, const AttentionInputs& in, LayerCache& cache) const {
  if (in.rotation != nullptr) {
    h = {.q = rotate(h.q, *in.rotation, spec_.partial_rope),
         .k = rotate(h.k, *in.rotation, spec_.partial_rope),
         .v = h.v};
  }
  h = {.q = h.q, .k = cache.keys.append(h.k, in.past), .v = cache.values.append(h.v, in.past)};
}

AttentionOutput SelfAttention::weigh(const Heads& h, const AttentionInputs& in) const {
  return attend(h, in, spec_);
}

AttentionOutput SelfAttention::operator()(const at::Tensor& x, const AttentionInputs& in,
                                          LayerCache& cache) const {
  // A fused projection lives until attention ends, although only its views are used.
  const at::Tensor fused = projections_.size() == 1 ? projections_[0](x) : at::Tensor();
  const auto part = [&](std::size_t i) {
    if (!fused.defined()) return project(i, x, in.batch);
    const std::array counts = {spec_.heads, spec_.kv_heads, spec_.kv_heads};
    const std::array<std::int64_t, 3> firsts = {0, counts[0], counts[0] + counts[1]};
    return heads_of(fused, in.batch, firsts[i], counts[i], spec_.head_dim);
  };

  Heads h{.q = part(0), .k = part(1), .v = part(2)};
  add_past(h, in, cache);
  AttentionOutput out = weigh(h, in);
  out.values = output_(out.values.view({x.size(0), -1}));
  return out;
}

AttentionOutput GatedAttention::operator()(const at::Tensor& x, const AttentionInputs& in,
                                           LayerCache& cache) const {
  const std::int64_t width = spec_.head_dim;
  Heads h{.q = projections_[0](x).unflatten(1, {spec_.heads, -1})};
  const at::Tensor gate = columns(h.q, width, width).flatten(1);
  h.q = head_norms_[0](columns(h.q, 0, width)).unflatten(0, {in.batch, -1}).transpose(1, 2);
  h.k = project(1, x, in.batch);
  h.v = project(2, x, in.batch);
  add_past(h, in, cache);
  AttentionOutput out = weigh(h, in);
  out.values = out.values.view({x.size(0), -1}).mul(gate.sigmoid());
  out.values = output_(out.values);
  return out;
}

AttentionOutput NormedAttention::operator()(const at::Tensor& x, const AttentionInputs& in,
                                            LayerCache& cache) const {
  const auto by_head = [&](std::size_t index) {
    return projections_[index](x)
        .view({in.batch, x.size(0) / in.batch, -1, spec_.head_dim})
        .transpose(1, 2);
  };
  Heads h{.q = rotate(project(0, x, in.batch), *in.rotation, false), .k = by_head(1)};
  h.v = projections_.size() == 3 ? by_head(2) : h.k;
  h.k = head_norms_[1](h.k);
  h.k = rotate(h.k, *in.rotation, false);
  h.v = head_norms_[1].without_weight()(h.v);
  h = {.q = h.q, .k = cache.keys.append(h.k, in.past), .v = cache.values.append(h.v, in.past)};
  if (spec_.offers_states && !style_of(in.options).is_server) *in.held = {h.k, h.v};
  AttentionOutput out = weigh(h, in);
  out.values = output_(out.values.view({x.size(0), -1}));
  return out;
}

}  // namespace memprof::decoder
