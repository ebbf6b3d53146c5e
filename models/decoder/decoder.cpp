#include "models/decoder/decoder.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>

#include <map>

#include "memprof/scope.hpp"
#include "models/decoder/latent_attention.hpp"
#include "models/decoder/linear_attention.hpp"
#include "models/decoder/replay/layer_stack.hpp"
#include "models/decoder/sink_attention.hpp"
#include "profile/runs.hpp"

namespace memprof::decoder {
namespace {

// Every family's modules go by these names in a profile, so that profiles can be compared.
constexpr const char* embedding_region = "embedding";
constexpr const char* layer_region = "layers.*";
constexpr const char* attention_region = "attention";
constexpr const char* linear_attention_region = "linear_attention";
constexpr const char* mlp_region = "mlp";
constexpr const char* norm_region = "norm";
constexpr const char* head_region = "head";

template <class Work>
auto in_region(const char* name, Work work) {
  const Region region(name);
  return work();
}

at::Tensor normalize(const Norm& norm, const at::Tensor& x) {
  const Region region(norm_region);
  return norm(x);
}

std::unique_ptr<Mixer> make_mixer(const AttentionSpec& spec, const Loader& loader) {
  if (spec.sinks) return std::make_unique<SinkAttention>(spec, *spec.sinks, loader);
  if (spec.normed_values) return std::make_unique<NormedAttention>(spec, loader);
  if (spec.gated) return std::make_unique<GatedAttention>(spec, loader);
  return std::make_unique<SelfAttention>(spec, loader);
}

std::unique_ptr<Mixer> make_mixer(const LatentAttentionSpec& spec, const Loader& loader) {
  return std::make_unique<LatentAttention>(spec, loader);
}

std::unique_ptr<Mixer> make_mixer(const LinearAttentionSpec& spec, const Loader& loader) {
  return std::make_unique<LinearAttention>(spec, loader);
}

}  // namespace

std::int64_t Sequences::recurrent_state_bytes() const {
  std::size_t bytes = 0;
  for (const LayerCache& cache : caches) {
    if (cache.state.defined()) bytes += cache.state.nbytes() + cache.recent_inputs.nbytes();
  }
  return static_cast<std::int64_t>(bytes);
}

Decoder::Layer::Layer(const LayerSpec& layer_spec, const Loader& loader)
    : spec(layer_spec),
      mixer_region(scoring_of(spec.mixer) != nullptr ? attention_region : linear_attention_region) {
  {
    const Region region(mixer_region);
    mixer = std::visit([&](const auto& kind) { return make_mixer(kind, loader); }, spec.mixer);
  }
  {
    const Region region(mlp_region);
    if (spec.experts) experts.emplace(*spec.experts, loader);
    if (spec.mlp) mlp.emplace(*spec.mlp, loader);
  }
  const Region region(norm_region);
  attention_norm = loader.load(spec.attention_norm);
  mlp_norm = loader.load(spec.mlp_norm);
  output_norms = loader.load(spec.output_norms);
  branch_norms = loader.load(spec.branch_norms);
  if (spec.output_scale) output_scale = loader.load(*spec.output_scale);
}

at::Tensor Decoder::Layer::feed_forward(const at::Tensor& x, const ExpertStep& step) const {
  const Region region(mlp_region);
  const Mlp* dense = mlp ? &*mlp : nullptr;
  return experts && branch_norms.empty() ? (*experts)(x, dense, step) : (*dense)(x);
}

at::Tensor Decoder::Layer::add_experts(const at::Tensor& dense, const at::Tensor& residual,
                                       const ExpertStep& step) const {
  if (!experts || branch_norms.empty()) return dense;
  const Region region(mlp_region);
  const at::Tensor first = branch_norms[0](dense);
  at::Tensor second = experts->as_branch(residual, branch_norms[1], step);
  second = branch_norms[2](second);
  return first.add(second);
}

at::Tensor Decoder::Layer::operator()(const at::Tensor& x, const AttentionInputs& in,
                                      LayerCache& cache, const ExpertStep& step) const {
  at::Tensor y = normalize(attention_norm, x);
  AttentionOutput attended = in_region(mixer_region, [&] { return (*mixer)(y, in, cache); });
  y = spec.holds_attention_output ? attended.values : std::move(attended.values);
  if (!output_norms.empty()) y = normalize(output_norms[0], y);
  const at::Tensor residual = y = x.add(spec.branch_scale > 0 ? y.mul(spec.branch_scale) : y);

  y = normalize(mlp_norm, y);
  y = feed_forward(y, step);
  y = add_experts(y, residual, step);
  if (!output_norms.empty()) y = normalize(output_norms[1], y);
  y = residual.add(spec.branch_scale > 0 ? y.mul(spec.branch_scale) : y);
  return output_scale.defined() ? y.mul_(output_scale) : y;
}

Decoder::Decoder(const ModelSpec& spec, Loader loader)
    : spec_(spec), kinds_(kinds_of_layers(spec)) {
  loader.floats = scalar_type(float_dtype(spec, loader.dtype));
  {
    const Region region(embedding_region);
    embedding_ = loader.load(spec.embedding);
    if (spec.positions) positions_ = loader.load(*spec.positions);
  }
  layers_.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) {
    const Region region(layer_region);
    layers_.emplace_back(layer, loader);
  }
  final_norm_ = in_region(norm_region, [&] { return loader.load(spec.final_norm); });
  head_ = in_region(head_region, [&] { return spec.head ? loader.load(*spec.head) : embedding_; });
  for (const RopeSpec& rope : spec.ropes) ropes_.emplace_back(rope, loader.device);
  if (spec.vision_parameters == 0) return;
  const Region region("vision");
  const Scope scope(Category::weights);
  vision_ =
      at::empty({spec.vision_parameters}, at::TensorOptions(loader.device).dtype(loader.floats));
}

Sequences Decoder::start(const Workload& workload) const {
  const Region layers(layer_region);
  Sequences sequences{.workload = workload, .rotations = std::vector<Replay>(ropes_.size())};
  const at::TensorOptions options = embedding_.weight.options();
  sequences.workload.options.attention = attention_used(spec_, workload.options);
  for (const Layer& layer : layers_) {
    const Region mixer(layer.mixer_region);
    sequences.caches.push_back(layer.mixer->start(workload, options));
  }
  return sequences;
}

at::Tensor Decoder::hidden_states(const at::Tensor& tokens, Sequences& sequences) const {
  const Workload& workload = sequences.workload;
  const ExecutionStyle& runtime = style_of(workload.options);
  const std::int64_t past = sequences.length;
  sequences.length += tokens.size(1);

  at::Tensor embedded;
  at::Tensor positions;
  at::Tensor embedded_positions;
  at::Tensor x;
  {
    const Region region(embedding_region);
    embedded = at::embedding(embedding_.weight, tokens);
    if (spec_.embedding_scale > 0) embedded = embedded.mul(spec_.embedding_scale);
    positions = at::arange(past, sequences.length, tokens.options());
    if (positions_) {
      embedded_positions =
          at::embedding(positions_->weight,
                        runtime.positions_each_sequence ? positions.expand_as(tokens) : positions);
    }
    x = (positions_ ? embedded.add(embedded_positions) : embedded).flatten(0, 1);
  }

  std::map<std::int64_t, at::Tensor> masks;
  std::vector<Rotation> rotations;
  {
    const Region region("positions");
    for (const LayerSpec& layer : spec_.layers) {
      const Scoring* scoring = scoring_of(layer.mixer);
      if (scoring == nullptr || masks.contains(scoring->window)) continue;
      masks[scoring->window] =
          attention_mask(positions, past, scoring->window, workload, x.scalar_type());
    }
    // By the whole prompt's length, so that prefilling it in steps gives the same result.
    const std::int64_t length = std::max(sequences.length, workload.prompt_tokens());
    for (std::size_t i = 0; i < ropes_.size(); ++i) {
      Rotation& rotation = rotations.emplace_back();
      const auto make = [&] {
        rotation = ropes_[i].rotation(positions, length, x.scalar_type());
        return std::move(rotation.cos);
      };
      rotation.cos = sequences.replays_layers
                         ? sequences.rotations[i].run(positions, std::array{&rotation.sin}, make)
                         : make();
      const bool spread = spec_.ropes[i].per_sequence && runtime.spreads_over_batch;
      if (workload.batch == 1 || !(spread || runtime.positions_each_sequence)) continue;
      rotation = {.cos = rotation.cos.repeat({workload.batch, 1, 1, 1}),
                  .sin = rotation.sin.repeat({workload.batch, 1, 1, 1})};
    }
  }

  std::vector<at::Tensor> held;
  const ExpertStep step{.runtime = runtime,
                        .decodes = past >= workload.prompt_tokens(),
                        .always_copies = sequences.copies_experts};
  const auto layer = [&](std::size_t i) {
    const Region region(layer_region);
    const Scoring* scoring = scoring_of(spec_.layers[i].mixer);
    const Scoring attention = scoring != nullptr ? *scoring : Scoring{};
    return layers_[i](x,
                      {.options = workload.options,
                       .batch = workload.batch,
                       .past = past,
                       .mask = masks[attention.window],
                       .rotation = attention.rope ? &rotations[*attention.rope] : nullptr,
                       .kernels = sequences.kernels,
                       .held = &held},
                      sequences.caches[i], step);
  };
  if (sequences.replays_layers) {
    LayerStack(kinds_, sequences.caches).run(x, std::ref(layer));
  } else {
    for (std::size_t i = 0; i < layers_.size(); ++i) x = layer(i);
  }
  if (sequences.on_pass) sequences.on_pass(sequences.length);
  return normalize(final_norm_, x);
}

at::Tensor Decoder::forward(const at::Tensor& tokens, Sequences& sequences, Output output) const {
  const at::Tensor hidden = hidden_states(tokens, sequences);
  if (output == Output::none) return {};
  const Region region(head_region);
  const std::int64_t batch = tokens.size(0);
  at::Tensor logits =
      head_(output == Output::all ? hidden : hidden.unflatten(0, {batch, -1}).select(1, -1))
          .unflatten(0, {batch, -1});
  // Every rank's share of the vocabulary is gathered for sampling.
  if (spec_.ranks > 1) logits = logits.repeat({1, 1, spec_.ranks});
  if (spec_.logit_divisor > 0) logits = logits.div(spec_.logit_divisor);
  if (spec_.logit_softcap > 0) {
    logits = logits.div(spec_.logit_softcap);
    logits = logits.tanh();
    logits = logits.mul(spec_.logit_softcap);
  }
  return logits;
}

at::Tensor Decoder::prefill(const at::Tensor& prompt, Sequences& sequences) const {
  const std::int64_t step = prefill_step_tokens(sequences.workload);
  const bool all = sequences.workload.options.logits == Logits::all;
  std::int64_t first = 0;
  for (; first + step < prompt.size(1); first += step) {
    forward(prompt.narrow(1, first, step), sequences, all ? Output::all : Output::none);
  }
  return forward(prompt.slice(1, first), sequences, all ? Output::all : Output::last);
}

}  // namespace memprof::decoder
