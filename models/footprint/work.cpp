#include "models/footprint/work.hpp"

#include <algorithm>
#include <cmath>

#include "analysis/timing/operators.hpp"
#include "models/footprint/shard.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// `steps` passes over the model, which take each sequence from `first` tokens to `last`.
struct Span {
  double first;
  double last;
  double steps;
  /// Positions of each sequence that get logits.
  double logits;
};

/// The work of a layer's mixer beyond its matrices.
struct MixerWork {
  const Workload& w;
  const Span& span;
  const ExecutionStyle& style;
  CacheLayout cache;

  /// `width` is what a head multiplies by each token that it attends to.
  Work softmax(const Scoring& a, std::int64_t width) const {
    const double tokens = span.last - span.first;
    const double pairs = attended(span.last, a) - attended(span.first, a);
    const double scored = indexed(span.last, a.sparse) - indexed(span.first, a.sparse);
    // Each step reads the keys that its tokens attend to. A dynamic cache also copies them.
    const double read = std::max(tokens, pairs / tokens * span.steps);
    const bool copies = w.options.resolved().kv_cache == KvCache::dynamic;
    const double moved = copies ? 3 * read : read + tokens;
    const std::int64_t key_bytes =
        cache.token_bytes - (cache.pooled_tokens > 0 ? 0 : cache.index_bytes);
    return {.bytes = real(w.batch) * (real(key_bytes) * moved +
                                      real(cache.index_bytes) * scored / tokens * span.steps),
            .flops = real(w.batch) * 2 *
                     (real(a.heads * width) * pairs +
                      real(a.sparse.index_heads * a.sparse.index_dim) * scored)};
  }

  Work operator()(const AttentionSpec& a) const { return softmax(a, a.head_dim + a.value_dim); }

  Work operator()(const LatentAttentionSpec& a) const {
    const std::int64_t expanded = a.key_dim() + a.value_dim;
    if (!style.caches_latent) return softmax(a, expanded);
    // Prefill can expand the latent once for many queries. Decode works on it as it is, or
    // expands all of it for one.
    const std::int64_t cached = a.latent_dim + a.rotated_dim;
    const std::int64_t in_decode = style.absorbs_latent
                                       ? cached + a.latent_dim
                                       : expanded + a.latent_dim * (a.plain_dim + a.value_dim);
    return softmax(a, span.first == 0 && a.sparse.picked == 0 ? expanded : in_decode);
  }

  /// Each step reads and writes the state. Each token recalls from it, adds to it and reads it out.
  Work operator()(const LinearAttentionSpec& a) const {
    const double state = real(w.batch) * real(a.value_heads * a.key_dim * a.value_dim);
    return {.bytes = 2 * real(w.batch) * real(cache.matrix_bytes) * span.steps,
            .flops = 6 * state * (span.last - span.first)};
  }
};

Work span_work(const ModelSpec& model, const Workload& w, const ExecutionStyle& style,
               const Span& span) {
  if (model.ranks != w.options.tp)
    return span_work(shard(model, w.dtype, w.options.tp), w, style, span);
  const std::int64_t float_bytes = float_bytes_of(float_dtype(model, w.dtype));
  Work work;
  // `count` matrices are stacked in `linear`, and each of `rows` inputs meets one of them.
  const auto multiply = [&](const LinearSpec& linear, double rows, double count, double passes,
                            double per_token = 1) {
    const double outputs = real(linear.rows) / count;
    const double touched = ops::experts_reached(count, per_token, rows / passes / per_token);
    work.bytes += passes * matrix_bytes(model, linear, w.dtype) * touched / count +
                  rows * (outputs + real(linear.columns)) * real(float_bytes);
    work.flops += 2 * rows * outputs * real(linear.columns);
  };
  const double tokens = real(w.batch) * (span.last - span.first);
  for (const LayerSpec& layer : model.layers) {
    for (const LinearSpec* linear : dense_linears_of(layer)) {
      multiply(*linear, tokens, 1, span.steps);
    }
    if (const auto& found = layer.experts) {
      const ExpertsSpec& experts = *found;
      for (const LinearSpec* linear : linears_of(experts.stacked)) {
        multiply(*linear, tokens * real(experts.per_token), real(experts.count), span.steps,
                 real(experts.per_token));
      }
    }
    const CacheLayout cache = cache_layout(layer.mixer, float_bytes, w.options.kv_dtype, style);
    const Work attention = std::visit(MixerWork{w, span, style, cache}, layer.mixer);
    work.bytes += attention.bytes;
    work.flops += attention.flops;
  }
  multiply(model.head ? *model.head : model.embedding, real(w.batch) * span.logits, 1,
           std::min(span.steps, span.logits));
  return work;
}

}  // namespace

double attended(double count, double window) {
  const double growing = window > 0 ? std::min(count, window) : count;
  return growing * (growing + 1) / 2 + (count - growing) * window;
}

double attended(double count, const Scoring& scoring) {
  const double window = real(scoring.window);
  const double picked = real(scoring.sparse.picked);
  if (const double pooled = real(scoring.sparse.pooled_tokens); pooled > 0)
    return attended(count, window) + attended(count, picked * pooled) / pooled;
  if (!scoring.chunked) return attended(count, picked > 0 ? picked : window);
  return std::floor(count / window) * attended(window, 0) + attended(std::fmod(count, window), 0);
}

double indexed(double count, const SparseSpec& sparse) {
  return sparse.index_dim > 0 ? attended(count, 0) / std::max(1.0, real(sparse.pooled_tokens)) : 0;
}

Work prefill_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style) {
  const std::int64_t prompt = workload.prompt_tokens();
  const std::int64_t step = prefill_step_tokens(workload);
  const std::int64_t steps = (prompt + step - 1) / step;
  return span_work(model, workload, style,
                   {.first = 0,
                    .last = real(prompt),
                    .steps = real(steps),
                    .logits = workload.options.logits == Logits::all ? real(prompt) : 1});
}

Work decode_work(const ModelSpec& model, const Workload& workload, const ExecutionStyle& style) {
  return span_work(model, workload, style,
                   {.first = real(workload.prompt_tokens()),
                    .last = real(workload.context),
                    .steps = real(workload.new_tokens),
                    .logits = real(workload.new_tokens)});
}

}  // namespace memprof
