#include "models/decoder/linear_attention.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>

#include <cmath>

#include "memprof/scope.hpp"
#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {
namespace {

constexpr std::int64_t chunk_tokens = 64;

/// Each is FP32 [batch, heads, tokens, width]. The last two have a width of 1.
struct Tokens {
  at::Tensor q;
  at::Tensor k;
  at::Tensor v;
  at::Tensor strength;
  at::Tensor log_decay;
};

at::Tensor by_head(const at::Tensor& x) { return x.transpose(1, 2).contiguous().to(at::kFloat); }

at::Tensor unit_length(const at::Tensor& x) {
  const at::Tensor squares = x.mul(x).sum(-1, true);
  return x.mul(squares.add_(1e-6).rsqrt_());
}

/// For each token: state = decay * state + k^T * strength * (v - k * decay * state), and the output
/// is q * state. Outputs are [batch, tokens, heads, width].
struct DeltaRule {
  /// FP32 [batch, heads, key width, value width].
  at::Tensor state;
  at::ScalarType output_type;
  /// Then nothing is padded either.
  bool in_place;
  /// Where there are no values, a loop may skip the turns that only allocate again what earlier
  /// turns have: most chunks, and after the first step most rows of a chunk.
  bool skips_chunks;
  bool skips_rows;

  at::Tensor decayed(const at::Tensor& log_decay) const {
    return in_place ? state.mul_(log_decay.exp()) : state.mul(log_decay.exp());
  }

  at::Tensor written(const at::Tensor& old, const at::Tensor& k, const at::Tensor& v) const {
    if (!in_place) return old.add(k.mT().matmul(v));
    old.flatten(0, 1).baddbmm_(k.flatten(0, 1).mT(), v.flatten(0, 1));
    return old;
  }

  at::Tensor step(const Tokens& t) {
    state = decayed(t.log_decay);
    state = written(state, t.k, t.v.sub(t.k.matmul(state)).mul_(t.strength));
    return t.q.matmul(state).transpose(1, 2).contiguous().to(output_type);
  }

  /// Turns a strictly lower triangle L into the inverse of 1 - L, a row at a time. Returns its last
  /// copy of the finished rows, which Transformers keeps too.
  at::Tensor invert(const at::Tensor& lower) const {
    const std::int64_t size = lower.size(-1);
    at::Tensor finished;
    for (std::int64_t i = skips_rows ? size - 1 : 1; i < size; ++i) {
      const at::Tensor row = lower.select(-2, i).narrow(-1, 0, i);
      finished = lower.narrow(-2, 0, i).narrow(-1, 0, i).clone();
      row.add_(row.unsqueeze(-1).mul(finished).sum(-2));
    }
    lower.diagonal(0, -2, -1).add_(1);
    return finished;
  }

  /// Works out within each chunk, for all chunks at once, what its tokens write. Then it carries
  /// the state from one chunk to the next.
  at::Tensor in_chunks(Tokens t) {
    const std::int64_t length = t.q.size(2);
    const std::int64_t size = in_place ? std::min(length, chunk_tokens) : chunk_tokens;
    for (at::Tensor* x : {&t.q, &t.k, &t.v, &t.strength, &t.log_decay}) {
      *x = at::constant_pad_nd(*x, {0, 0, 0, (size - length % size) % size})
               .unflatten(2, {-1, size});
    }
    const at::Tensor strong_v = t.v.mul(t.strength);
    const at::Tensor strong_k = t.k.mul(t.strength);
    // Since the chunk began; and from each token to each later one.
    const at::Tensor faded = t.log_decay = t.log_decay.cumsum(-2);
    const at::Tensor between = faded.sub(faded.mT()).tril_().exp_().tril_();
    at::Tensor within = strong_k.matmul(t.k.mT()).mul_(between).neg_().tril_(-1);
    const at::Tensor held = invert(within);
    t.v = within.matmul(strong_v);
    const at::Tensor recall = within.matmul(strong_k.mul(faded.exp()));

    const at::Tensor out = at::empty_like(t.v);
    const std::int64_t chunks = skips_chunks ? std::min<std::int64_t>(out.size(2), 2) : out.size(2);
    // Transformers holds the last chunk's of these to the end.
    at::Tensor recalled;
    at::Tensor fresh;
    at::Tensor from_past;
    for (std::int64_t i = 0; i < chunks; ++i) {
      const at::Tensor q = t.q.select(2, i);
      const at::Tensor k = t.k.select(2, i);
      const at::Tensor so_far = faded.select(2, i);
      const at::Tensor in_all = so_far.narrow(2, size - 1, 1);
      within = q.matmul(k.mT()).mul_(between.select(2, i));
      recalled = recall.select(2, i).matmul(state);
      fresh = t.v.select(2, i).sub(recalled);
      from_past = q.mul(so_far.exp()).matmul(state);
      out.select(2, i).copy_(within.matmul(fresh).add_(from_past));
      state = written(decayed(in_all), k.mul(in_all.sub(so_far).exp_()), fresh);
    }
    return out.flatten(2, 3).narrow(2, 0, length).transpose(1, 2).contiguous().to(output_type);
  }
};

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
  const RuntimeTraits& runtime = traits_of(workload.options);
  // Transformers keeps one input more than the convolution needs.
  const std::int64_t inputs = spec_.taps() - (runtime.updates_state_in_place ? 1 : 0);
  return {.recent_inputs = at::empty({workload.batch, inputs, spec_.channels()}, options).zero_(),
          .state = at::empty({workload.batch, spec_.value_heads, spec_.key_dim, spec_.value_dim},
                             runtime.honours_state_dtype && spec_.fp32_server_state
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
  const at::Tensor q = spread(0);
  const at::Tensor k = spread(keys);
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
  DeltaRule rule{.state = cache.state.to(at::kFloat),
                 .output_type = x.scalar_type(),
                 .in_place = traits_of(in.options).updates_state_in_place,
                 .skips_chunks = !has_values_,
                 .skips_rows = !has_values_ && in.past > 0};
  at::Tensor y = tokens == 1 ? rule.step(t) : rule.in_chunks(std::move(t));
  cache.state.copy_(rule.state);

  y = norm_(y.view({-1, spec_.value_dim})).view({x.size(0), -1});
  y = y.mul(at::silu(p.gate.to(at::kFloat))).to(x.scalar_type());
  return {.values = output_(y)};
}

}  // namespace memprof::decoder
