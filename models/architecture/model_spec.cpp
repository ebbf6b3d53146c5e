#include "models/architecture/model_spec.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "profile/runs.hpp"

namespace memprof {
namespace {

void append(std::vector<const LinearSpec*>& to, const std::vector<const LinearSpec*>& from) {
  to.insert(to.end(), from.begin(), from.end());
}

/// The weights of a part of a model, by kind.
struct Contents {
  std::vector<const LinearSpec*> linears;
  std::vector<const NormSpec*> norms;
  std::vector<const TensorSpec*> others;
};

Contents contents_of(const AttentionSpec& a) {
  Contents all{.linears = {&a.output}};
  for (const LinearSpec& projection : a.projections) all.linears.push_back(&projection);
  for (const NormSpec& norm : a.head_norms) all.norms.push_back(&norm);
  if (a.sinks) all.others.push_back(&*a.sinks);
  return all;
}

Contents contents_of(const LatentAttentionSpec& a) {
  Contents all{.linears = {&a.output, &a.query, &a.compression, &a.expansion},
               .norms = {&a.latent_norm}};
  if (a.query_compression) all.linears.push_back(&*a.query_compression);
  if (a.query_norm) all.norms.push_back(&*a.query_norm);
  return all;
}

Contents contents_of(const LinearAttentionSpec& a) {
  Contents all{.linears = {&a.output},
               .norms = {&a.norm},
               .others = {&a.convolution, &a.decay_rates, &a.step_biases}};
  for (const LinearSpec& projection : a.projections) all.linears.push_back(&projection);
  return all;
}

Contents mixer_contents(const LayerSpec& layer) {
  if (!layer.mixes()) return {};
  return std::visit([](const auto& kind) { return contents_of(kind); }, layer.mixer);
}

/// Those that are not its mixer's.
std::vector<const TensorSpec*> own_tensors_of(const LayerSpec& layer) {
  const auto address = [](const std::optional<TensorSpec>& t) { return t ? &*t : nullptr; };
  std::vector all = {address(layer.output_scale)};
  if (const ExpertsSpec* experts = layer.experts ? &*layer.experts : nullptr) {
    all.push_back(address(experts->choice_bias));
    for (const TensorSpec& scale : experts->scales) all.push_back(&scale);
  }
  for (const TensorSpec& tensor : layer.extra_tensors) all.push_back(&tensor);
  std::erase(all, nullptr);
  return all;
}

std::vector<const TensorSpec*> other_tensors_of(const ModelSpec& model) {
  std::vector<const TensorSpec*> all;
  for (const LayerSpec& layer : model.layers) {
    for (const TensorSpec* tensor : mixer_contents(layer).others) all.push_back(tensor);
    for (const TensorSpec* tensor : own_tensors_of(layer)) all.push_back(tensor);
  }
  return all;
}

std::vector<LinearSpec*> writable(const std::vector<const LinearSpec*>& linears) {
  std::vector<LinearSpec*> all;
  all.reserve(linears.size());
  for (const LinearSpec* linear : linears) all.push_back(const_cast<LinearSpec*>(linear));
  return all;
}

}  // namespace

std::vector<std::int64_t> AttentionSpec::projection_rows() const {
  const std::int64_t q_rows = heads * head_dim * (gated ? 2 : 1);
  if (projections.size() == 1 && !borrows_cache)
    return {q_rows + kv_heads * (head_dim + value_dim)};
  return {q_rows, kv_heads * head_dim, kv_heads * value_dim};
}

bool LayerSpec::mixes() const {
  const Scoring* scoring = scoring_of(mixer);
  return scoring == nullptr || scoring->heads > 0;
}

const Scoring* scoring_of(const MixerSpec& mixer) {
  if (const auto* attention = std::get_if<AttentionSpec>(&mixer)) return attention;
  return std::get_if<LatentAttentionSpec>(&mixer);
}

std::vector<LinearSpec*> linears_of(MlpSpec& mlp) {
  return writable(linears_of(std::as_const(mlp)));
}

std::vector<LinearSpec*> dense_linears_of(LayerSpec& layer) {
  return writable(dense_linears_of(std::as_const(layer)));
}

std::vector<const LinearSpec*> linears_of(const MlpSpec& mlp) {
  std::vector<const LinearSpec*> all = {&mlp.output};
  for (const LinearSpec& input : mlp.inputs) all.push_back(&input);
  return all;
}

std::vector<const LinearSpec*> dense_linears_of(const LayerSpec& layer) {
  std::vector<const LinearSpec*> all = mixer_contents(layer).linears;
  for (const LinearSpec& extra : layer.whole_extras) all.push_back(&extra);
  for (const LinearSpec& extra : layer.split_extras) all.push_back(&extra);
  if (layer.mlp) append(all, linears_of(*layer.mlp));
  if (layer.experts) {
    all.push_back(&layer.experts->router);
    if (layer.experts->shared_gate) all.push_back(&*layer.experts->shared_gate);
  }
  return all;
}

std::vector<const LinearSpec*> linears_of(const ModelSpec& model) {
  std::vector<const LinearSpec*> all = {&model.embedding};
  if (model.positions) all.push_back(&*model.positions);
  for (const LinearSpec& input : model.layer_inputs) all.push_back(&input);
  for (const LayerSpec& layer : model.layers) {
    append(all, dense_linears_of(layer));
    if (layer.experts) append(all, linears_of(layer.experts->stacked));
  }
  if (model.head) all.push_back(&*model.head);
  return all;
}

std::vector<const NormSpec*> norms_of(const ModelSpec& model) {
  std::vector<const NormSpec*> all = {&model.final_norm};
  for (const LayerSpec& layer : model.layers) {
    all.insert(all.end(), {&layer.attention_norm, &layer.mlp_norm});
    for (const NormSpec* norm : mixer_contents(layer).norms) all.push_back(norm);
    for (const NormSpec& norm : layer.output_norms) all.push_back(&norm);
    for (const NormSpec& norm : layer.branch_norms) all.push_back(&norm);
  }
  return all;
}

std::vector<std::size_t> kinds_of_layers(const ModelSpec& model) {
  ModelSpec nameless{.layers = model.layers};
  for (LinearSpec* linear : writable(linears_of(nameless))) std::ranges::fill(linear->parts, "");
  for (const NormSpec* norm : norms_of(nameless)) const_cast<NormSpec*>(norm)->name.clear();
  for (const TensorSpec* tensor : other_tensors_of(nameless))
    const_cast<TensorSpec*>(tensor)->name.clear();
  std::vector<std::size_t> kinds;
  kinds.reserve(nameless.layers.size());
  for (const LayerSpec& layer : nameless.layers)
    kinds.push_back(std::ranges::find(nameless.layers, layer) - nameless.layers.begin());
  return kinds;
}

std::vector<TensorSpec> tensors_of(const ModelSpec& model) {
  std::vector<TensorSpec> tensors;
  for (const LinearSpec* linear : linears_of(model)) {
    std::vector<std::int64_t> shape = {linear->part_rows(), linear->columns};
    if (linear->transposed) std::ranges::reverse(shape);
    for (const std::string& part : linear->parts) {
      tensors.push_back({.name = part + ".weight", .shape = shape});
      if (linear->bias) tensors.push_back({.name = part + ".bias", .shape = {linear->part_rows()}});
    }
  }
  for (const NormSpec* norm : norms_of(model)) {
    tensors.push_back({.name = norm->name + ".weight", .shape = {norm->size}});
    if (norm->kind == NormKind::layer) {
      tensors.push_back({.name = norm->name + ".bias", .shape = {norm->size}});
    }
  }
  for (const TensorSpec* tensor : other_tensors_of(model)) tensors.push_back(*tensor);
  return tensors;
}

std::int64_t count_parameters(const ModelSpec& model) {
  std::int64_t count = 0;
  for (const LinearSpec* linear : linears_of(model)) {
    count += linear->rows * (linear->columns + (linear->bias ? 1 : 0));
  }
  for (const NormSpec* norm : norms_of(model)) {
    count += norm->size * (norm->kind == NormKind::layer ? 2 : 1);
  }
  for (const TensorSpec* tensor : other_tensors_of(model)) {
    if (tensor->buffer) continue;
    count += std::accumulate(tensor->shape.begin(), tensor->shape.end(), std::int64_t{1},
                             std::multiplies{});
  }
  return count;
}

std::optional<std::int64_t> sliding_window(const ModelSpec& model) {
  std::optional<std::int64_t> smallest;
  for (const LayerSpec& layer : model.layers) {
    const Scoring* scoring = scoring_of(layer.mixer);
    const std::int64_t window = scoring != nullptr ? scoring->window : 0;
    if (window > 0) smallest = std::min(window, smallest.value_or(window));
  }
  return smallest;
}

bool has_experts(const ModelSpec& model) {
  return std::ranges::any_of(model.layers,
                             [](const LayerSpec& layer) { return layer.experts.has_value(); });
}

void store_layers_as(ModelSpec& model, const Storage& storage) {
  for (LayerSpec& layer : model.layers) {
    std::vector<LinearSpec*> linears = dense_linears_of(layer);
    if (layer.experts)
      std::ranges::copy(linears_of(layer.experts->stacked), back_inserter(linears));
    for (LinearSpec* linear : linears)
      linear->storage = linear->quantizable ? std::optional(storage) : std::nullopt;
  }
  model.embedding.storage.reset();
  if (model.head) model.head->storage.reset();
}

bool overflows_in_fp16(const ModelSpec& model) {
  const std::string& type = model.architecture;
  return type == "gemma2" || type == "gemma3" || type == "gemma3_text" || type == "glm4";
}

bool has_sinks(const ModelSpec& model) {
  return std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    return attention != nullptr && attention->sinks;
  });
}

Dtype own_dtype(const ModelSpec& model) {
  return model.stored ? Dtype::stored : model.checkpoint_dtype.value_or(Dtype::fp32);
}

Dtype float_dtype(const ModelSpec& model, Dtype dtype) {
  return dtype == Dtype::stored && model.stored ? model.stored->activations
                                                : activation_dtype(dtype);
}

}  // namespace memprof
