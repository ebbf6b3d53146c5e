#include "models/decoder/linear_attention.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>

#include <cmath>

#include "memprof/scope.hpp"
#include "models/decoder/delta_rule.hpp"
#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {
namespace {

at::Tensor by_head(const at::Tensor& x) { return x.transpose(1, 2).contiguous().to(at::kFloat); }

at::Tensor unit_length(const at::Tensor& x) {
  const at::Tensor squares = x.mul(x).sum(-1, true);
  return x.mul(squares.add_(1e-6).rsqrt_());
}

}  // namespace

LinearAttention::LinearAttention(const LinearAttentionSpec& spec, const Loader& loader)
    : spec_(spec),
      has_values_(loader.has_values),
      projections_(loader.load(spec.projections)),
      convolution_(loader.load(spec.convolution).squeeze(1).t()),
      decay_rates_(loader.load(spec.decay_rates)),
      step_biases_(loader.load(spec.step_biases)),
      norm_(loader.load(spec.norm)),
      output_(loader.load(spec.output)) {}

LayerCache LinearAttention::start(const Workload& workload, at::TensorOptions options) const {
  const Scope scope(Category::kv_cache);
  const ExecutionStyle& runtime = style_of(workload.options);
  // Transformers keeps one input more than the convolution needs.
  const std::int64_t inputs = spec_.taps() - (runtime.updates_state_in_place ? 1 : 0);
  return {.recent_inputs = at::empty({workload.batch, inputs, spec_.channels()}, options).zero_(),
          .state = at::empty({workload.batch, spec_.value_heads, spec_.key_dim, spec_.value_dim},
                             has_fp32_state(spec_, style_of(workload.options))
                                 ? options.dtype(at::kFloat)
                                 : options)
                       .zero_()};
}

LinearAttention::Projected LinearAttention::project(const at::Tensor& x) const {
  if (projections_.size() == 4) {
    return {.mixed = projections_[0](x),
            .gate = projections_[1](x),
            .strength = projections_[2](x),
            .decay = projections_[3](x)};
  }
  const at::Tensor wide = projections_[0](x).unflatten(1, {spec_.key_heads, -1});
  const at::Tensor narrow = projections_[1](x).unflatten(1, {spec_.key_heads, -1});
  const auto part = [](const at::Tensor& all, std::int64_t first, std::int64_t count) {
    return columns(all, first, count).flatten(1);
  };
  const std::int64_t key = spec_.key_dim;
  const std::int64_t group = spec_.value_heads / spec_.key_heads;
  const std::int64_t value = group * spec_.value_dim;
  return {
      .mixed = at::cat({part(wide, 0, key), part(wide, key, key), part(wide, 2 * key, value)}, 1),
      .gate = part(wide, 2 * key + value, value),
      .strength = part(narrow, 0, group),
      .decay = part(narrow, group, group),
      .sources = {wide, narrow}};
}

// As shifted products, because conv1d may go to cuDNN, which cannot run on the virtual GPU.
at::Tensor LinearAttention::convolve(const at::Tensor& x, const at::Tensor& recent) const {
  const std::int64_t tokens = x.size(1);
  const at::Tensor all = at::cat({recent, x}, 1);
  recent.copy_(all.narrow(1, tokens, recent.size(1)));
  const std::int64_t first = recent.size(1) + 1 - spec_.taps();
  at::Tensor y = all.narrow(1, first, tokens).mul(convolution_[0]);
  for (std::int64_t tap = 1; tap < spec_.taps(); ++tap) {
    y.addcmul_(all.narrow(1, first + tap, tokens), convolution_[tap]);
  }
  return at::silu_(y);
}

AttentionOutput LinearAttention::operator()(const at::Tensor& x, const AttentionInputs& in,
                                            LayerCache& cache) const {
  Projected p = project(x);
  p.mixed = convolve(p.mixed.unflatten(0, {in.batch, -1}), cache.recent_inputs);
  const std::int64_t tokens = p.mixed.size(1);
  const std::int64_t keys = spec_.key_heads * spec_.key_dim;
  // A copy of each key head for every value head that it serves.
  const auto spread = [&](std::int64_t first) {
    return columns(p.mixed, first, keys)
        .unflatten(2, {spec_.key_heads, 1, -1})
        .expand({-1, -1, -1, spec_.value_heads / spec_.key_heads, -1})
        .flatten(2, 3);
  };
  at::Tensor q = spread(0);
  at::Tensor k = spread(keys);
  const at::Tensor v =
      columns(p.mixed, 2 * keys, p.mixed.size(2) - 2 * keys).unflatten(2, {spec_.value_heads, -1});
  const at::Tensor strength = p.strength.sigmoid().reshape({in.batch, tokens, -1, 1});
  const at::Tensor log_decay = at::softplus(p.decay.to(at::kFloat).add(step_biases_))
                                   .mul_(decay_rates_.to(at::kFloat).exp().neg_())
                                   .reshape({in.batch, tokens, -1, 1});

  Tokens t{.q = by_head(unit_length(q)).mul_(1 / std::sqrt(static_cast<double>(spec_.key_dim)))};
  t.k = by_head(unit_length(k));
  t.v = by_head(v);
  t.strength = by_head(strength);
  t.log_decay = by_head(log_decay);
  const ExecutionStyle& runtime = style_of(in.options);
  if (runtime.solves_chunks) q = k = at::Tensor();
  DeltaRule rule{.state = cache.state.to(at::kFloat),
                 .output_type = x.scalar_type(),
                 .in_place = runtime.updates_state_in_place,
                 .skips_chunks = !has_values_,
                 .skips_rows = !has_values_ && in.past > 0};
  at::Tensor y = tokens == 1             ? rule.step(t)
                 : runtime.solves_chunks ? rule.in_solved_chunks(std::move(t))
                                         : rule.in_chunks(std::move(t));
  cache.state.copy_(rule.state);

  y = norm_(y.view({-1, spec_.value_dim})).view({x.size(0), -1});
  y = y.mul(at::silu(p.gate.to(at::kFloat))).to(x.scalar_type());
  return {.values = output_(y)};
}

}  // namespace memprof::decoder
