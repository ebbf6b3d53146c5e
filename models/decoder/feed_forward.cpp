#include "models/decoder/feed_forward.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>
#include <c10/cuda/CUDAException.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {
namespace {

/// x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), with a tensor for each step as in
/// Transformers.
at::Tensor spelled_out_gelu(const at::Tensor& x) {
  const at::Tensor half = x.mul(0.5);
  at::Tensor y = x.pow(3.0);
  y = y.mul(0.044715);
  y = x.add(y);
  y = y.mul(std::sqrt(2 / std::numbers::pi));
  y = y.tanh();
  y = y.add(1.0);
  return half.mul(y);
}

at::Tensor activate(Activation activation, const at::Tensor& x) {
  switch (activation) {
    case Activation::silu:
      return at::silu(x);
    case Activation::gelu:
      return at::gelu(x);
    case Activation::gelu_tanh:
      return at::gelu(x, "tanh");
    case Activation::gelu_new:
      return spelled_out_gelu(x);
    case Activation::clamped_swiglu:
      return x.mul(x.mul(1.702).sigmoid_());
    case Activation::relu:
      break;
  }
  return x.relu();
}

at::Tensor clamped_swiglu(const at::Tensor& gate_up) {
  constexpr double limit = 7;
  const at::Tensor gate = gate_up.slice(-1, 0, std::nullopt, 2).clamp_max(limit);
  const at::Tensor up = gate_up.slice(-1, 1, std::nullopt, 2).clamp(-limit, limit);
  const at::Tensor opened = activate(Activation::clamped_swiglu, gate);
  return up.add(1).mul(opened);
}

/// `gate_up` holds the gate, then the values, along its last dimension.
at::Tensor apply_gate(Activation activation, const at::Tensor& gate_up) {
  if (activation == Activation::clamped_swiglu) return clamped_swiglu(gate_up);
  const std::int64_t width = gate_up.size(-1) / 2;
  return activate(activation, columns(gate_up, 0, width)).mul(columns(gate_up, width, width));
}

at::Tensor plus(const at::Tensor& y, const at::Tensor& bias) {
  return bias.defined() ? y.add_(bias) : y;
}

/// Puts out of reach the scores of the experts that are not in a token's best groups.
at::Tensor within_best_groups(const at::Tensor& scores, const ExpertsSpec& spec) {
  if (spec.groups_per_token == spec.groups) return scores;
  const at::Tensor grouped = scores.unflatten(1, {spec.groups, -1});
  const std::int64_t counted = spec.routing == Routing::grouped_sigmoid ? 2 : 1;
  const at::Tensor merit = std::get<0>(grouped.topk(counted, -1)).sum(-1);
  const at::Tensor others = merit.new_ones(merit.sizes(), at::kBool)
                                .scatter_(1, std::get<1>(merit.topk(spec.groups_per_token, -1)), 0);
  return grouped.masked_fill(others.unsqueeze(-1), -std::numeric_limits<double>::infinity())
      .flatten(1);
}

/// Multiplies each expert's run of `x`'s rows by that expert's `rows` rows of `stacked`.
at::Tensor grouped_product(const Linear& stacked, std::int64_t rows, const at::Tensor& x,
                           const std::vector<std::int64_t>& counts) {
  at::Tensor y = at::empty({x.size(0), rows}, x.options());
  std::int64_t first = 0;
  for (std::int64_t expert = 0; expert < std::ssize(counts); ++expert) {
    const std::int64_t count = counts[expert];
    if (count == 0) continue;
    stacked.multiply_rows(x.narrow(0, first, count), expert * rows, y.narrow(0, first, count));
    first += count;
  }
  return y;
}

}  // namespace

CardSpeed speed_of(c10::Device device) {
  if (!device.is_cuda()) return {};
  const auto attribute = [&](cudaDeviceAttr id) {
    int value = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, id, std::max<int>(device.index(), 0)));
    return value;
  };
  // The clock is in kHz and the bus in bits, with two transfers a cycle.
  return {.bytes_per_s = 2e3 * attribute(cudaDevAttrMemoryClockRate) *
                         attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
          .major_capability = attribute(cudaDevAttrComputeCapabilityMajor)};
}

Mlp::Mlp(const MlpSpec& spec, const Loader& loader)
    : spec_(spec), inputs_(loader.load(spec.inputs)), output_(loader.load(spec.output)) {}

at::Tensor Mlp::operator()(const at::Tensor& x) const {
  at::Tensor y = inputs_[0](x);
  if (spec_.gated && inputs_.size() == 1) {
    const at::Tensor gated = apply_gate(spec_.activation, y);
    return output_(gated);
  }
  y = activate(spec_.activation, y);
  if (spec_.gated) y = y.mul(inputs_[1](x));
  return output_(y);
}

Experts::Experts(const ExpertsSpec& spec, const Loader& loader)
    : spec_(spec),
      has_values_(loader.has_values),
      card_(speed_of(loader.device)),
      router_(loader.load(spec.router)),
      gate_up_(loader.load(spec.stacked.inputs[0])),
      down_(loader.load(spec.stacked.output)),
      scales_(loader.load(spec.scales)) {
  if (spec.shared_gate) shared_gate_ = loader.load(*spec.shared_gate);
  if (spec.choice_bias) choice_bias_ = loader.load(*spec.choice_bias);
}

std::vector<std::int64_t> Experts::count_tokens(const at::Tensor& chosen) const {
  const std::int64_t total = chosen.numel();
  // With no values, tokens are spread evenly. The first expert's product then stands for all of
  // them, since no other needs more scratch.
  if (!has_values_) return {(total + spec_.count - 1) / spec_.count};
  std::vector<std::int64_t> counts(spec_.count);
  std::vector<std::int64_t> on_host(total);
  at::from_blob(on_host.data(), {total}, at::kLong).copy_(chosen);
  for (const std::int64_t expert : on_host) ++counts.at(expert);
  return counts;
}

at::Tensor Experts::router_logits(const at::Tensor& tokens) const {
  const bool grouped =
      spec_.routing == Routing::grouped_softmax || spec_.routing == Routing::grouped_sigmoid;
  return grouped ? tokens.to(at::kFloat).mm(router_.weight.to(at::kFloat).t()) : router_(tokens);
}

Experts::Choice Experts::choose(const at::Tensor& logits) const {
  const auto best = [&](const at::Tensor& scores) {
    const auto [weights, experts] = scores.topk(spec_.per_token, -1);
    return Choice{.weights = weights, .experts = experts};
  };
  Choice choice;
  if (spec_.routing == Routing::softmax_of_best) {
    choice = best(logits);
    choice.weights = choice.weights.softmax(-1);
  } else if (spec_.routing == Routing::grouped_sigmoid) {
    const at::Tensor scores = logits.sigmoid();
    choice = best(within_best_groups(scores.add(choice_bias_), spec_));
    choice.weights = scores.gather(1, choice.experts);
  } else {
    choice = best(within_best_groups(logits.softmax(-1, at::kFloat), spec_));
  }
  if (spec_.normalize_routing) choice.weights.div_(choice.weights.sum(-1, true).add_(1e-20));
  if (spec_.routing_scale != 1) choice.weights.mul_(spec_.routing_scale);
  if (!spec_.fp32_routing) choice.weights = choice.weights.to(logits.scalar_type());
  return choice;
}

at::Tensor Experts::biases_of(const Linear& stacked, const at::Tensor& experts) const {
  if (!stacked.bias.defined()) return {};
  return stacked.bias.view({spec_.count, -1}).index_select(0, experts.view(-1));
}

at::Tensor Experts::apply_copies(const at::Tensor& tokens, const at::Tensor& experts,
                                 const at::Tensor& weights) const {
  const auto copies_of = [&](const Linear& stacked) {
    return stacked.weight.unflatten(0, {spec_.count, -1}).index_select(0, experts.view(-1));
  };
  const at::Tensor repeated =
      tokens.unsqueeze(1).expand({-1, spec_.per_token, -1}).flatten(0, 1).contiguous();
  at::Tensor copies = copies_of(gate_up_);
  at::Tensor y = plus(copies.bmm(repeated.unsqueeze(-1)).squeeze(-1), biases_of(gate_up_, experts));
  y = apply_gate(spec_.stacked.activation, y);
  copies = copies_of(down_);
  y = plus(copies.bmm(y.unsqueeze(-1)).squeeze(-1), biases_of(down_, experts))
          .view({tokens.size(0), spec_.per_token, -1});
  return y.mul(weights.unsqueeze(-1)).sum(1).to(tokens.scalar_type());
}

bool Experts::copies(const at::Tensor& tokens, const ExpertStep& step) const {
  if (gate_up_.packed || down_.packed) return false;
  if (!tokens.is_cuda()) return step.always_copies;
  if (step.runtime.copies_experts != ExpertCopies::when_faster)
    return step.runtime.copies_experts == ExpertCopies::in_decode && step.decodes;
  return copying_seems_faster(spec_, tokens.size(0),
                              static_cast<double>(gate_up_.weight.nbytes() + down_.weight.nbytes()),
                              tokens.scalar_type() == at::kBFloat16, card_);
}

at::Tensor Experts::route(const at::Tensor& tokens, const ExpertStep& step) const {
  const at::Tensor logits = router_logits(tokens);
  return apply(tokens, choose(logits), step);
}

at::Tensor Experts::as_branch(const at::Tensor& residual, const Norm& norm,
                              const ExpertStep& step) const {
  const double shrink = 1 / std::sqrt(static_cast<double>(residual.size(1)));
  const at::Tensor scores =
      router_(norm.without_weight()(residual).mul_(scales_[0]).mul_(shrink)).to(at::kFloat);
  Choice choice = choose(scores);
  choice.weights.mul_(scales_[1].take(choice.experts));
  return apply(norm(residual), choice, step);
}

at::Tensor Experts::apply(const at::Tensor& tokens, const Choice& choice,
                          const ExpertStep& step) const {
  const at::Tensor& weights = choice.weights;
  const at::Tensor& experts = choice.experts;
  if (copies(tokens, step)) return apply_copies(tokens, experts, weights);

  const auto [chosen, order] = experts.view(-1).sort();
  const std::vector<std::int64_t> counts = count_tokens(chosen);
  const at::Tensor gathered = tokens.index_select(0, order.div(spec_.per_token, "floor"));
  const at::Tensor gathered_weights = weights.view({-1, 1}).index_select(0, order);

  at::Tensor biases = biases_of(gate_up_, chosen);
  at::Tensor y =
      plus(grouped_product(gate_up_, 2 * spec_.stacked.output.columns, gathered, counts), biases);
  y = apply_gate(spec_.stacked.activation, y);
  biases = biases_of(down_, chosen);
  y = plus(grouped_product(down_, tokens.size(1), y, counts), biases);

  const auto way_back = [&, &sorted = order] {
    return at::empty_like(sorted).scatter_(0, sorted, at::arange(sorted.size(0), sorted.options()));
  };
  if (step.runtime.weighs_experts_last) {
    y = y.index_select(0, way_back()).view({tokens.size(0), spec_.per_token, -1});
    return y.mul(weights.unsqueeze(-1)).sum(1).to(tokens.scalar_type());
  }
  at::Tensor weighted = y.mul(gathered_weights);
  const at::Tensor back = way_back();
  weighted = weighted.index_select(0, back);
  return weighted.view({tokens.size(0), spec_.per_token, -1}).sum(1).to(tokens.scalar_type());
}

at::Tensor Experts::operator()(const at::Tensor& tokens, const Mlp* shared,
                               const ExpertStep& step) const {
  if (shared == nullptr || !shared_gate_) {
    const at::Tensor routed = route(tokens, step);
    return shared == nullptr ? routed : routed.add((*shared)(tokens));
  }
  at::Tensor shared_output = (*shared)(tokens);
  const at::Tensor routed = route(tokens, step);
  shared_output = (*shared_gate_)(tokens).sigmoid().mul(shared_output);
  return routed.add(shared_output);
}

}  // namespace memprof::decoder
