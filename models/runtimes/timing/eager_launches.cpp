// Transformers' modules, an operator at a time.
#include <algorithm>
#include <cmath>

#include "models/footprint/work.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/runtimes/timing/expert_copies.hpp"
#include "models/runtimes/timing/launches.hpp"

namespace memprof {
namespace {

/// As decoder::is_small.
constexpr double builtin_small_elements = 65536;
constexpr double delta_chunk_tokens = 64;

struct EagerLaunches {
  GpuClock& clock;
  const ModelPass& p;
  const ExecutionStyle& runtime = style_of(p.workload.options);
  /// The size of a float of the model's.
  const double f = p.float_bytes();

  void plain(const char* name, double elements, double bytes_each, double times = 1) const {
    clock.add(name, ops::Pass{elements, elements * bytes_each}, times);
  }
  void strided(const char* name, double elements, double bytes_each, double times = 1) const {
    clock.add(name, ops::Pass{elements, elements * bytes_each, true}, times);
  }
  /// Operators on a few numbers, such as positions and routing weights.
  void small(double count) const { plain("small operators", 1, 8, count); }
  void product(const LinearSpec& linear) const {
    add_product(clock, p, linear, p.rows(), real(linear.rows));
  }
  void batched(double matrices, double rows, double outputs, double inputs, bool fp32,
               double times = 1) const {
    const auto arithmetic = fp32 ? ops::Arithmetic::fp32 : float_arithmetic(p, clock.gpu());
    clock.add("matmul", ops::Matmul{rows, outputs, inputs, matrices, arithmetic}, times);
  }
  bool takes_shortcut(double elements) const {
    return p.launcher == Launcher::builtin && elements <= builtin_small_elements;
  }

  void norm(const NormSpec& spec, double n) const {
    if (spec.kind == NormKind::layer || (spec.kind == NormKind::rms && takes_shortcut(n)))
      return plain("norm", n, 2 * f);
    if (f < 4) {
      strided("to", n, 6);
      plain("to", n, 6);
    }
    plain("pow", n, 8);
    plain("mean", n, 4);
    small(spec.kind == NormKind::rms_plus_one ? 4 : 2);
    strided("mul", n, 8);
    strided("mul", n, spec.kind == NormKind::rms ? 2 * f : 8);
  }

  void rotate(double n, bool partial) const {
    strided("mul", n, 2 * f, 2);
    strided("cat", n, 2 * f);
    if (takes_shortcut(n)) return;
    strided("neg", n / 2, 2 * f);
    strided("add", n, 3 * f);
    if (partial) strided("cat", n, 2 * f);
  }

  bool has_static_cache() const {
    return p.workload.options.resolved().kv_cache == KvCache::preallocated;
  }

  /// For keys or for values, of `width` a token.
  void cache(double width, double keys) const {
    const double held = p.sequences * keys * width;
    const bool narrow = p.workload.options.kv_dtype != KvDtype::model;
    const double size = narrow ? 1 : f;
    strided("cat", has_static_cache() ? p.rows() * width : held, 2 * size);
    if (!narrow) return;
    const bool scaled = p.workload.options.kv_dtype == KvDtype::int8;
    plain("quantise", p.rows() * width, 2 * f, scaled ? 9 : 2);
    strided("to", held, size + f, scaled ? 2 : 1);
  }

  void spell_out(const ops::Attention& a, const Scoring& scoring, bool sinks) const {
    const double heads = a.batch * a.heads;
    const double scores = heads * a.queries * a.keys;
    batched(heads, a.queries, a.keys, a.key_dim, false);
    plain("mul", scores, 2 * f, scoring.softcap > 0 ? 4 : 1);
    strided("add", scores, 2 * f, sinks ? 5 : 1);
    const bool widens = scoring.fp32_softmax && f < 4 && !sinks;
    plain("softmax", scores, widens ? 6 : 2 * f);
    if (widens) plain("to", scores, 6);
    batched(heads, a.queries, a.value_dim, a.keys, false);
    if (a.queries > 1) strided("contiguous", heads * a.queries * a.value_dim, 2 * f);
  }

  void attend(ops::Attention a, const Scoring& scoring, bool sinks) const {
    const Attention how = attention_used(p.model, p.workload.options);
    const double window = real(scoring.window);
    bool masked = (window > 0 && a.keys >= window) || (p.tokens > 1 && p.past > 0);
    if (has_static_cache() && runtime.attends_to_unwritten_cache &&
        (p.past > 0 || !runtime.cuts_cache_at_first)) {
      masked = true;
      const double context = real(p.workload.context);
      a.keys = std::max(a.keys, window > 0 ? std::min(window, context) : context);
    }
    if (masked) a.attended = a.keys;
    const bool ungroups = masked || a.key_dim > 256;
    const bool packs = runtime.shares_kv_heads || (ungroups && runtime.packs_masked_queries);
    if (how == Attention::fused && packs && p.tokens == 1) {
      a.queries = a.heads / a.kv_heads;
      a.heads = a.kv_heads;
    } else if (a.kv_heads < a.heads && (ungroups || how != Attention::fused)) {
      strided("reshape", a.batch * a.heads * a.keys * a.key_dim, f + f * a.kv_heads / a.heads, 2);
      a.kv_heads = a.heads;
    }
    if (how == Attention::eager) return spell_out(a, scoring, sinks);
    if (masked) strided("mask", a.batch * p.tokens * a.keys, 1 + f, 2);
    a.kernel = ops::choose_kernel(a, clock.gpu(), p.floats(), masked);
    clock.add("attention", a);
  }

  void operator()(const AttentionSpec& a) const {
    const double queries = p.rows() * real(a.heads * a.head_dim);
    const double keys = p.rows() * real(a.kv_heads * a.head_dim);
    for (const LinearSpec& projection : a.projections) product(projection);
    if (!a.head_norms.empty()) {
      norm(a.head_norms[0], queries);
      norm(a.head_norms[1], keys);
      if (a.normed_values) norm(a.head_norms[1], keys);
    }
    if (a.rope) {
      rotate(queries, a.partial_rope);
      rotate(keys, a.partial_rope);
    }
    const ops::Attention shape = causal_attention(p, a, a.kv_heads, a.head_dim, a.head_dim);
    cache(keys / p.rows(), shape.keys);
    cache(keys / p.rows(), shape.keys);
    attend(shape, a, a.sinks.has_value());
    if (a.gated) plain("gate", queries, 3 * f, 3);
    product(a.output);
  }

  void operator()(const LatentAttentionSpec& a) const {
    const ops::Attention shape = causal_attention(p, a, a.heads, a.key_dim(), a.value_dim);
    if (a.query_compression) product(*a.query_compression);
    if (a.query_norm) norm(*a.query_norm, p.rows() * real(a.query.columns));
    product(a.query);
    product(a.compression);
    norm(a.latent_norm, p.rows() * real(a.latent_dim));
    rotate(p.rows() * real(a.heads * a.rotated_dim), a.interleaved_rope);
    rotate(p.rows() * real(a.rotated_dim), a.interleaved_rope);
    const double expanded = runtime.caches_latent ? p.sequences * shape.keys : p.rows();
    add_product(clock, p, a.expansion, expanded, real(a.expansion.rows));
    strided("cat", p.rows() * real(a.query.rows), 2 * f);
    strided("cat", expanded * real(a.query.rows), 2 * f);
    cache(real(runtime.caches_latent ? a.latent_dim : a.query.rows), shape.keys);
    cache(real(runtime.caches_latent ? a.rotated_dim : a.output.columns), shape.keys);
    attend(shape, a, false);
    product(a.output);
  }

  /// Transformers' fallback, which runs unless flash-linear-attention is installed.
  void operator()(const LinearAttentionSpec& a) const {
    const double heads = p.sequences * real(a.value_heads);
    const double state = heads * real(a.key_dim * a.value_dim);
    const double values = p.rows() * real(a.output.columns);
    for (const LinearSpec& projection : a.projections) product(projection);
    strided("convolution", p.rows() * real(a.channels()), 2 * f, 4);
    small(22);
    strided("delta_rule", values, 6, 12);
    if (p.tokens == 1) {
      strided("delta_rule", state, 8, 8);
    } else {
      const double size = delta_chunk_tokens;
      const double chunks = std::ceil(p.tokens / size);
      strided("delta_rule", values, 8, 20);
      batched(heads * chunks, size, size, real(a.key_dim), true, 4);
      if (!runtime.solves_chunks)
        strided("delta_rule", heads * chunks * size * size / 3, 8, 6 * size);
      batched(heads, size, real(a.value_dim), real(a.key_dim), true, 4 * chunks);
      strided("delta_rule", state, 8, 5 * chunks);
    }
    norm(a.norm, values);
    plain("gate", values, 8, 4);
    product(a.output);
  }

  void activate(const MlpSpec& mlp, double n) const {
    const bool split = mlp.gated && mlp.inputs.size() == 1;
    const double operators = mlp.activation == Activation::gelu_new         ? 8
                             : mlp.activation == Activation::clamped_swiglu ? 6
                                                                            : 1;
    clock.add("activation", ops::Pass{n, n * 2 * f, split}, operators);
    if (mlp.gated) clock.add("mul", ops::Pass{n, n * 3 * f, split});
  }

  void add(const MlpSpec& mlp) const {
    for (const LinearSpec& input : mlp.inputs) product(input);
    activate(mlp, p.rows() * real(mlp.output.columns));
    product(mlp.output);
  }

  void add(const ExpertsSpec& e) const {
    const Gpu& gpu = clock.gpu();
    const double count = real(e.count);
    const double picks = p.rows() * real(e.per_token);
    const double reached = ops::experts_reached(count, real(e.per_token), p.rows());
    const double weights = 3 * real(e.stacked.output.rows * e.stacked.output.columns);
    const CardSpeed card{gpu.bandwidth_gb_per_s * 1e9,
                         static_cast<int>(gpu.compute_capability / 10)};
    const bool is_bf16 = p.floats() == Dtype::bf16;
    const bool floats = arithmetic_of(p, e.stacked.output, gpu) <= ops::Arithmetic::half;
    const bool copies =
        floats && (runtime.copies_experts == ExpertCopies::when_faster
                       ? copying_seems_faster(e, std::llround(p.rows()), weights * f, is_bf16, card)
                       : runtime.copies_experts == ExpertCopies::in_decode && p.tokens == 1);
    product(e.router);
    small((e.groups > 1 ? 20 : 12) + (copies ? 3 : 12));
    for (const LinearSpec* stacked : linears_of(e.stacked)) {
      const double outputs = real(stacked->rows) / count;
      const double inputs = real(stacked->columns);
      if (copies) {
        plain("getitem", picks * outputs * inputs, 2 * f);
        batched(picks, 1, outputs, inputs, false);
      } else if (floats && has_grouped_kernel(is_bf16, card)) {
        batched(reached, picks / reached, outputs, inputs, false);
      } else {
        // A loop in C++, whose turns cost the host less than a module does.
        const double calls = clock.host_calls();
        add_product(clock, p, *stacked, picks / reached, outputs, reached);
        if (floats) clock.add_host_calls((calls - clock.host_calls()) * 2 / 3);
      }
      if (stacked->bias) strided("add", picks * outputs, 3 * f, 2);
    }
    activate(e.stacked, picks * real(e.stacked.output.columns));
    strided("routing", picks * real(p.model.hidden()), 2 * f, copies ? 3 : 4);
    if (e.shared_gate) product(*e.shared_gate);
  }

  void reduce(double width, double rows) const {
    if (p.model.ranks > 1)
      clock.add("all_reduce", ops::AllReduce{rows * width * f, real(p.model.ranks)});
  }

  void add_model() const {
    const double hidden = real(p.model.hidden());
    const double n = p.rows() * hidden;
    strided("embedding", n, 2 * f);
    small(3 + 9 * real(std::ssize(p.model.ropes)));
    for (const LayerSpec& layer : p.model.layers) {
      clock.add_host_calls(ops::calls_of_layer);
      norm(layer.attention_norm, n);
      std::visit(*this, layer.mixer);
      reduce(hidden, p.rows());
      norm(layer.mlp_norm, n);
      if (layer.mlp) add(*layer.mlp);
      if (layer.experts) add(*layer.experts);
      reduce(hidden, p.rows());
      for (const NormSpec& spec : layer.output_norms) norm(spec, n);
      for (const NormSpec& spec : layer.branch_norms) norm(spec, n);
      plain("add", n, 3 * f, (layer.branch_scale > 0 ? 4 : 2) + (layer.mlp && layer.experts));
    }
    norm(p.model.final_norm, n);
    if (p.logits == 0) return;
    const LinearSpec& head = p.model.head ? *p.model.head : p.model.embedding;
    add_product(clock, p, head, p.sequences * p.logits, real(head.rows));
    reduce(real(head.rows), p.sequences);
    strided("sampling", p.sequences * real(head.rows * p.model.ranks), 5, 2);
  }
};

}  // namespace

void add_eager_launches(GpuClock& clock, const ModelPass& pass) {
  EagerLaunches{clock, pass}.add_model();
}

}  // namespace memprof
