#include "models/runtimes/vllm/step.hpp"

#include "base/units.hpp"
#include "models/runtimes/pooled/segments.hpp"

namespace memprof::vllm {
namespace {

using Tensor = pooled::Segments::Tensor;

/// The copies in FP32 that the sampler makes of its logits. Until it measured after its warm-up,
/// Model Runner V2 profiled a sampler that makes one.
constexpr std::int64_t sampler_copies = 3;
/// apply_top_k_top_p_pytorch: its one copy, and the values and 64-bit indices of a radix sort.
constexpr std::int64_t sorting_copies = 9;
/// compute_prompt_logprobs_with_chunking.
constexpr std::int64_t logprobs_chunk_tokens = 1024;
/// The tokens that the delta rule's kernels solve for at once.
constexpr std::int64_t delta_chunk_tokens = 64;
/// VLLM_SPARSE_INDEXER_MAX_LOGITS_MB.
constexpr std::int64_t index_logits_bytes = 512 * mib;
/// Later layers of a kind find the blocks that the first two left.
constexpr std::int64_t layers_of_a_kind = 2;

/// One pass through the layers.
class Pass {
 public:
  /// With no `prompts`, the mixers' own kernels do not run, as in a profiling pass or a graph.
  Pass(const Setup& setup, std::int64_t tokens, std::int64_t prompts)
      : setup_(setup), tokens_(tokens), prompts_(prompts), residual_(hidden()) {
    std::map<std::tuple<std::size_t, std::int64_t, bool>, std::int64_t> seen;
    for (const LayerSpec& layer : setup.model.layers) {
      const std::int64_t width = layer.mlp ? layer.mlp->output.columns : 0;
      if (++seen[{layer.mixer.index(), width, layer.experts.has_value()}] > layers_of_a_kind)
        continue;
      if (layer.mixes()) add(std::visit([&](const auto& kind) { return mix(kind); }, layer.mixer));
      if (layer.mlp || layer.experts) add(feed_forward(layer));
    }
  }

  /// Each card makes its part of them, and then has all of them twice, gathered and reordered.
  void make_logits(std::int64_t rows, std::int64_t fp32_copies = 0) {
    const std::int64_t bytes = rows * setup_.vocabulary * setup_.floats;
    Tensor logits = memory_.take(bytes / setup_.model.ranks);
    if (setup_.model.ranks > 1) {
      const Tensor gathered = memory_.take(bytes);
      logits = memory_.take(bytes);
    }
    const Tensor copies = memory_.take(fp32_copies * rows * setup_.vocabulary * fp32_bytes);
  }

  StepCost cost() const { return {memory_.peak_bytes(), memory_.reserved_bytes()}; }

 private:
  Tensor floats(std::int64_t width) { return memory_.take(tokens_ * width * setup_.floats); }
  Tensor hidden() { return floats(setup_.model.hidden()); }

  void add(Tensor branch) {
    if (setup_.model.ranks > 1) branch = hidden();
    branch_ = std::move(branch);
  }

  Tensor mix(const AttentionSpec& a) {
    Tensor normed = hidden();
    const std::int64_t queries = a.heads * a.head_dim;
    const Tensor qkv = floats((a.gated ? 2 : 1) * queries + 2 * a.kv_heads * a.head_dim);
    normed.release();
    branch_.release();
    const Tensor scaled = floats(a.head_norms.empty() ? 0 : queries);
    const Tensor rotated = floats(a.head_norms.empty() && setup_.has_graphs ? 0 : queries);
    const Tensor attended = floats(queries);
    return hidden();
  }

  Tensor mix(const LatentAttentionSpec& a) {
    Tensor normed = hidden();
    const Tensor queries = floats(a.heads * a.key_dim());
    const Tensor latents = floats(a.compression.rows + a.query.columns * !!a.query_compression);
    normed.release();
    branch_.release();
    const Tensor attended = floats(a.heads * a.value_dim);
    if (a.sparse != SparseSpec{}) {
      const Tensor scores = memory_.take(prompts_ > 0 ? index_logits_bytes : 0);
      // It attends in the latent's own space.
      const Tensor absorbed = floats(2 * a.heads * a.latent_dim);
    } else if (prompts_ > 0) {
      const Tensor expanded = floats(a.expansion.rows);
      const Tensor keys = floats(a.heads * a.key_dim());
    }
    return hidden();
  }

  Tensor mix(const LinearAttentionSpec& a) {
    const std::int64_t keys = a.key_heads * a.key_dim;
    const std::int64_t values = a.value_heads * a.value_dim;
    Tensor normed = hidden();
    const Tensor projected = floats(a.channels() + values);
    normed.release();
    const Tensor result = floats(values);
    if (prompts_ == 0) return hidden();
    Tensor convolved = floats(a.channels());
    // FlashInfer's kernel reads and writes the pool's states in place.
    if (setup_.capability >= hopper) return hidden();
    const std::array split = {floats(keys), floats(keys), floats(values)};
    convolved.release();
    const std::int64_t state = values * a.key_dim;
    const Tensor first_states = memory_.take(prompts_ * state * fp32_bytes);
    // chunk_gated_delta_rule_fwd, in Triton, which keeps a state for every chunk.
    Tensor scores = memory_.take(tokens_ * a.value_heads * delta_chunk_tokens * fp32_bytes);
    const Tensor solved = floats(a.value_heads * delta_chunk_tokens);
    scores.release();
    const std::array written = {floats(values), floats(values)};
    const std::int64_t chunks = prompts_ * divide_up(tokens_ / prompts_ + 1, delta_chunk_tokens);
    const Tensor states = memory_.take(chunks * state * setup_.floats);
    const Tensor last_states = memory_.take(prompts_ * state * fp32_bytes);
    const std::array read = {floats(values), floats(values)};
    return {};
  }

  Tensor feed_forward(const LayerSpec& layer) {
    Tensor normed = hidden();
    Tensor shared;
    if (layer.mlp) {
      const std::int64_t width = layer.mlp->output.columns;
      Tensor inner = floats((layer.mlp->gated ? 2 : 1) * width);
      // Uncompiled, Transformers' layer keeps the attention's result and the sum apart.
      const bool is_unfused = setup_.has_transformers_layers && !setup_.has_graphs;
      const std::array apart = {is_unfused ? hidden() : Tensor(), is_unfused ? hidden() : Tensor()};
      const Tensor product = floats(width);
      inner.release();
      // From Ada on, an FP8 product takes its input in FP8 too.
      const auto& storage = layer.mlp->output.storage;
      const bool narrows = setup_.stage.loaded.dtype == Dtype::stored && storage &&
                           storage->layout == Layout::fp8 && setup_.capability >= ada;
      const Tensor narrow = memory_.take(narrows ? tokens_ * width : 0);
      shared = hidden();
    }
    if (!layer.experts) return shared;
    const ExpertsSpec& experts = *layer.experts;
    const std::int64_t replicas = setup_.options.dp;
    // Every replica's tokens are gathered, and most kernels have a lasting workspace for the rest.
    const Tensor gathered = floats(replicas > 1 ? 2 * replicas * setup_.model.hidden() : 0);
    if (!setup_.has_monolithic(experts)) return hidden();
    const std::int64_t rows = replicas * experts.per_token;
    // Only the rows of its own experts are computed, but there is room for all.
    const Tensor inner = floats(rows * experts.stacked.output.columns);
    const Tensor outer = floats(rows * setup_.model.hidden());
    return hidden();
  }

  const Setup& setup_;
  std::int64_t tokens_;
  std::int64_t prompts_;
  pooled::Segments memory_;
  Tensor residual_;
  Tensor branch_;
};

/// Latent attention expands a long past in pieces. Model Runner V2 really attends to one, so it
/// also has whole keys, and values in the form that the card's kernel takes.
std::int64_t expanded_past_bytes(const Setup& setup) {
  return setup.widest([&](const LayerSpec& layer) -> std::int64_t {
    const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer);
    if (a == nullptr || a->sparse != SparseSpec{}) return 0;
    const std::int64_t values = setup.capability == hopper ? 0
                                : setup.is_blackwell()     ? a->value_dim
                                                           : a->key_dim();
    const std::int64_t copies =
        setup.version.measures_after_warm_up ? a->heads * (a->key_dim() + values) : 0;
    return setup.expanded_tokens() * (a->expansion.rows + copies) * setup.floats;
  });
}

}  // namespace

// As GPUModelRunner.profile_run, warmup_kernels and run_kv_cache_sizing_warmup.
StepCost largest_step(const Setup& setup, const ImageTrial& image) {
  const bool measures = setup.version.measures_after_warm_up;
  const bool samples = setup.stage.is_last;
  Pass profile(setup, setup.tokens, 0);
  const std::int64_t past = expanded_past_bytes(setup);
  const std::int64_t forward = profile.cost().peak_bytes + (measures ? 0 : past);
  const bool sorts = setup.version.sorts_on_turing && setup.capability < ampere;
  const std::int64_t copies = sorts                              ? sorting_copies
                              : setup.has_runner_v2 && !measures ? 1
                                                                 : sampler_copies;
  if (samples) profile.make_logits(setup.sequences, copies);
  StepCost cost{.peak_bytes = std::max(
                    image.peak * setup.floats,
                    std::max(forward, profile.cost().peak_bytes) + image.cached * setup.floats)};
  if (!measures) return cost;

  const auto count = [&](const StepCost& step, bool is_sizing = true) {
    cost.peak_bytes = std::max(cost.peak_bytes, step.peak_bytes);
    if (is_sizing) cost.reserved_bytes = std::max(cost.reserved_bytes, step.reserved_bytes);
  };
  count({past, past});
  const std::int64_t rows = std::min(setup.tokens, setup.sequences * setup.decoded);
  Pass decode(setup, rows, 0);
  if (samples) decode.make_logits(rows, sorts ? sorting_copies : 1);
  count(decode.cost(), /*is_sizing=*/false);

  const std::int64_t prompt = std::min(setup.tokens, setup.context);
  Pass single(setup, prompt, 1);
  if (samples)
    single.make_logits(std::min(prompt, setup.version.logprobs_chunks * logprobs_chunk_tokens));
  count(single.cost());
  Pass spread(setup, setup.tokens, std::min(setup.sequences, setup.tokens));
  if (samples) spread.make_logits(setup.sequences);
  count(spread.cost());
  return cost;
}

std::int64_t graph_pool_bytes(const Setup& setup, std::int64_t tokens) {
  return Pass(setup, tokens, 0).cost().reserved_bytes;
}

}  // namespace memprof::vllm
