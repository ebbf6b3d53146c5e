// A serving engine's kernels: merged projections, and one kernel for each norm, rotation and gate.
#include <algorithm>
#include <cmath>

#include "models/footprint/work.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/runtimes/timing/launches.hpp"

namespace memprof {
namespace {

struct FusedLaunches {
  const FusedClocks& clocks;
  const ModelPass& p;
  /// The layers that are alike.
  double times = 1;

  void attend(const char* name, const ops::Operator& op) const {
    clocks.attention.add(name, op, times);
  }
  ops::Pass moving(double moved) const {
    return {p.rows() * moved, p.rows() * moved * p.float_bytes()};
  }

  /// `moved` floats are read and written for each row.
  void kernel(const char* name, double moved) const { clocks.rows.add(name, moving(moved), times); }

  void merged(std::span<const LinearSpec> linears) const {
    double outputs = 0;
    for (const LinearSpec& linear : linears) outputs += real(linear.rows);
    add_product(clocks.rows, p, linears[0], p.rows(), outputs, times);
  }
  void product(const LinearSpec& linear) const { merged({&linear, 1}); }

  void reduce(GpuClock& clock, double width, double rows) const {
    if (p.model.ranks == 1) return;
    clock.add("all_reduce",
              ops::AllReduce{rows * width * p.float_bytes(), real(p.model.ranks), true}, times);
  }

  double cached_bytes(std::int64_t width) const {
    return real(width) * (p.workload.options.kv_dtype == KvDtype::model ? p.float_bytes() : 1);
  }

  /// It scores each query against all its keys, which have no values, and then picks the best.
  void index(const SparseSpec& sparse) const {
    if (sparse.index_dim == 0) return;
    const std::int64_t half = sparse.index_dim / 2;
    const double pooled = std::max(1.0, real(sparse.pooled_tokens));
    ops::Attention scores = causal_attention(p, {.heads = sparse.index_heads}, 1, half, half);
    scores.keys = std::ceil(scores.keys / pooled);
    scores.attended /= pooled;
    if (sparse.fp8_index) scores.cached_bytes = real(sparse.index_dim);
    attend("attention", scores);
    const double count = p.rows() * scores.attended;
    attend("attention", ops::Pass{count, count * sizeof(float)});
  }

  void operator()(const AttentionSpec& a) const {
    const double rotated = real((a.heads + a.kv_heads) * a.head_dim);
    merged(a.projections);
    if (!a.head_norms.empty()) kernel("norm", 2 * rotated);
    if (a.rope) kernel("rotation", 2 * rotated);
    if (!a.borrows_cache) kernel("cache", 2 * real(a.kv_heads * (a.head_dim + a.value_dim)));
    index(a.sparse);
    ops::Attention attention = causal_attention(p, a, a.kv_heads, a.head_dim, a.value_dim);
    attention.cached_bytes = cached_bytes(a.head_dim + a.value_dim);
    attend("attention", attention);
    if (a.gated) kernel("gate", 3 * real(a.heads * a.head_dim));
    product(a.output);
  }

  /// Prefill expands the latent for every head. Decode attends to it as it is, and so does
  /// sparse attention.
  void operator()(const LatentAttentionSpec& a) const {
    const std::int64_t cached = a.latent_dim + a.rotated_dim;
    if (a.query_compression) {
      product(*a.query_compression);
      kernel("norm", 2 * real(a.query.columns));
    }
    product(a.query);
    product(a.compression);
    kernel("norm", 2 * real(a.latent_dim));
    kernel("rotation", 2 * real((a.heads + 1) * a.rotated_dim));
    kernel("cache", 2 * real(cached));
    index(a.sparse);
    const bool narrows = a.output_groups > 0;
    if (p.tokens > 1 && a.sparse.picked == 0 && !narrows) {
      add_product(clocks.attention, p, a.expansion, p.sequences * (p.past + p.tokens),
                  real(a.expansion.rows), times);
      attend("attention", causal_attention(p, a, a.heads, a.key_dim(), a.value_dim));
    } else {
      for (const std::int64_t width : {a.plain_dim, a.value_dim}) {
        if (narrows) break;
        attend("linear", ops::Matmul{p.rows(), real(width), real(a.latent_dim), real(a.heads)});
      }
      ops::Attention attention = causal_attention(p, a, 1, cached, a.latent_dim);
      attention.cached_bytes = cached_bytes(cached);
      attend("attention", attention);
    }
    if (narrows) product(a.expansion);
    product(a.output);
  }

  void operator()(const LinearAttentionSpec& a) const {
    // In a prompt, the chunks' kernels pass over the tokens several times.
    constexpr double passes_of_prefill = 6;
    const double state = p.sequences * real(a.value_heads * a.key_dim * a.value_dim);
    const double state_bytes =
        has_fp32_state(a, style_of(p.workload.options)) ? 4 : p.float_bytes();
    const std::span projections(a.projections);
    if (projections.size() > 1) merged(projections.first(projections.size() / 2));
    merged(projections.subspan(projections.size() / 2));
    kernel("convolution", 2 * real(a.channels()));
    attend("delta_rule", ops::Pass{state, 2 * state * state_bytes});
    for (int i = 0; p.tokens > 1 && i < passes_of_prefill; ++i)
      attend("delta_rule", moving(2 * real(a.channels())));
    kernel("norm", 3 * real(a.output.columns));
    product(a.output);
  }

  void add(const MlpSpec& mlp) const {
    merged(mlp.inputs);
    kernel("activation", (mlp.gated ? 3 : 2) * real(mlp.output.columns));
    product(mlp.output);
  }

  void add(const ExpertsSpec& experts) const {
    product(experts.router);
    const LinearSpec& down = experts.stacked.output;
    // The operator's experts are gated, with three matrices. Others have two.
    const double width = real(down.columns) * (experts.stacked.gated ? 1 : 2.0 / 3);
    clocks.experts.add("experts",
                       ops::Experts{.tokens = p.rows(),
                                    .hidden = real(down.rows / experts.count),
                                    .width = width,
                                    .count = real(experts.count),
                                    .per_token = real(experts.per_token),
                                    .arithmetic = arithmetic_of(p, down, clocks.experts.gpu())},
                       times);
  }

  void add(const LayerSpec& layer) const {
    const double hidden = real(p.model.hidden());
    // Each of the two norms adds the residual as well.
    if (layer.mixes()) {
      kernel("norm", 4 * hidden);
      std::visit(*this, layer.mixer);
      reduce(clocks.rows, hidden, p.rows());
    }
    if (layer.mlp || layer.experts) {
      kernel("norm", 4 * hidden);
      if (layer.mlp) add(*layer.mlp);
      if (layer.experts) add(*layer.experts);
      reduce(clocks.rows, hidden, p.rows());
    }
    for (const LinearSpec& extra : layer.whole_extras) product(extra);
    for (const LinearSpec& extra : layer.split_extras) product(extra);
    for (std::size_t i = 0; i < layer.output_norms.size() + layer.branch_norms.size(); ++i)
      kernel("norm", 2 * hidden);
  }

  /// What comes before the layers, and after them.
  void add_ends() const {
    const double hidden = real(p.model.hidden());
    kernel("embedding", 2 * hidden);
    reduce(clocks.rows, hidden, p.rows());
    kernel("norm", 4 * hidden);
    const double sampled = p.sequences * p.logits;
    if (sampled == 0) return;
    const LinearSpec& head = p.model.head ? *p.model.head : p.model.embedding;
    add_product(clocks.logits, p, head, sampled, real(head.rows));
    reduce(clocks.logits, real(head.rows), sampled);
    const double scores = sampled * real(head.rows * p.model.ranks);
    // To FP32, the temperature, a softmax, noise, their quotient and its largest.
    clocks.logits.add("sampling", ops::Pass{scores, scores * 42}, 1, 6);
  }
};

}  // namespace

ops::Attention causal_attention(const ModelPass& pass, const Scoring& scoring,
                                std::int64_t kv_heads, std::int64_t key_dim,
                                std::int64_t value_dim) {
  const double window = real(scoring.window);
  const double pairs = attended(pass.past + pass.tokens, scoring) - attended(pass.past, scoring);
  const bool is_sparse = scoring.sparse != SparseSpec{} || scoring.chunked;
  const double keys = is_sparse    ? std::min(pass.past + pass.tokens, std::ceil(pairs))
                      : window > 0 ? std::min(pass.past, window - 1) + pass.tokens
                                   : pass.past + pass.tokens;
  return {.batch = pass.sequences,
          .heads = real(scoring.heads),
          .kv_heads = real(kv_heads),
          .queries = pass.tokens,
          .keys = keys,
          .attended = pairs / pass.tokens,
          .key_dim = real(key_dim),
          .value_dim = real(value_dim),
          .cached_bytes = real(key_dim + value_dim) * pass.float_bytes()};
}

void add_fused_launches(const FusedClocks& clocks, const ModelPass& pass,
                        std::span<const std::int64_t> layer_counts) {
  FusedLaunches{clocks, pass}.add_ends();
  for (std::size_t i = 0; i < layer_counts.size(); ++i)
    FusedLaunches{clocks, pass, real(layer_counts[i])}.add(pass.model.layers[i]);
}

}  // namespace memprof
