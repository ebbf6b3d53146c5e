#include "models/footprint/shard.hpp"

#include <fmt/format.h>

#include <numeric>

#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

/// No config may have more heads.
constexpr std::int64_t most_ranks = 1024;
constexpr std::int64_t vocabulary_padding = 64;

/// Splits modules in place, and remembers the first that does not divide.
struct Splitter {
  std::int64_t ranks;
  bool stored;
  std::string obstacle;

  std::int64_t share(std::int64_t count, const char* what) {
    if (count % ranks != 0 && obstacle.empty()) obstacle = fmt::format("its {} {}", count, what);
    return divide_up(count, ranks);
  }

  /// Each rank takes `columns` of the inputs, and holds the whole bias.
  void split_inputs(LinearSpec& linear, std::int64_t columns) {
    if (linear.storage && linear.storage->group_index)
      linear.storage->scaled_columns = linear.columns;
    linear.columns = columns;
    if (!stored || !linear.storage || linear.storage->layout == Layout::bnb_4bit) return;
    const std::int64_t group = linear.storage->block_columns;
    if (group == 0 || columns % group == 0 || !obstacle.empty()) return;
    obstacle = fmt::format("the inputs of {} into whole groups of {}, as they are stored",
                           linear.parts[0], group);
  }

  void operator()(AttentionSpec& a) {
    a.heads = share(a.heads, "attention heads");
    // With fewer KV heads than ranks, each rank holds a copy of one.
    a.kv_heads = ranks % a.kv_heads == 0 ? 1 : share(a.kv_heads, "KV heads");
    const std::vector<std::int64_t> rows = a.projection_rows();
    for (std::size_t i = 0; i < a.projections.size(); ++i) a.projections[i].rows = rows[i];
    split_inputs(a.output, a.heads * a.value_dim);
    if (a.sinks) a.sinks->shape = {a.heads};
  }

  /// The latent, its cache and the projections into it are on every rank.
  void operator()(LatentAttentionSpec& a) {
    a.heads = share(a.heads, "attention heads");
    a.query.rows = a.heads * a.key_dim();
    a.output_groups = share(a.output_groups, "groups of heads");
    a.expansion.rows /= ranks;
    split_inputs(a.output, a.output.columns / ranks);
  }

  void operator()(LinearAttentionSpec& a) {
    a.key_heads = share(a.key_heads, "key heads of linear attention");
    a.value_heads = share(a.value_heads, "value heads of linear attention");
    for (LinearSpec& projection : a.projections) projection.rows /= ranks;
    a.convolution.shape[0] = a.channels();
    a.decay_rates.shape = a.step_biases.shape = {a.value_heads};
    split_inputs(a.output, a.value_heads * a.value_dim);
  }

  void operator()(MlpSpec& mlp) {
    const std::int64_t whole = mlp.output.columns;
    const auto& storage = mlp.output.storage;
    // MXFP4's blocks are dealt out whole, so the last ranks may get fewer.
    const std::int64_t width =
        stored && storage && storage->layout == Layout::mxfp4
            ? divide_up(whole / storage->block_columns, ranks) * storage->block_columns
            : share(whole, "MLP units");
    for (LinearSpec& input : mlp.inputs) input.rows = input.rows / whole * width;
    split_inputs(mlp.output, width);
  }

  void split_layers(std::vector<LayerSpec>& layers) {
    // Attention first, since the heads are the cause that people expect.
    for (LayerSpec& layer : layers) {
      if (layer.mixes()) std::visit(*this, layer.mixer);
    }
    for (LayerSpec& layer : layers) {
      for (LinearSpec& extra : layer.split_extras) extra.rows = divide_up(extra.rows, ranks);
      if (auto& mlp = layer.mlp) (*this)(*mlp);
      // Every rank holds a slice of every expert, and the whole router.
      if (auto& experts = layer.experts) (*this)(experts->stacked);
    }
  }
};

/// The layers without their experts' many names, so that they are quick to copy.
std::vector<LayerSpec> bare_layers(const ModelSpec& model) {
  std::vector<LayerSpec> layers = model.layers;
  for (LayerSpec& layer : layers) {
    if (!layer.experts) continue;
    for (LinearSpec* linear : linears_of(layer.experts->stacked)) linear->parts.resize(1);
  }
  return layers;
}

std::string obstacle_to(std::vector<LayerSpec> layers, Dtype dtype, std::int64_t ranks) {
  Splitter splitter{.ranks = ranks, .stored = dtype == Dtype::stored};
  splitter.split_layers(layers);
  return splitter.obstacle;
}

std::int64_t heads_of(const MixerSpec& mixer) {
  if (const auto* linear = std::get_if<LinearAttentionSpec>(&mixer)) return linear->key_heads;
  return scoring_of(mixer)->heads;
}

}  // namespace

std::vector<std::int64_t> tp_degrees(const ModelSpec& model, Dtype dtype) {
  std::vector<std::int64_t> degrees = {1};
  if (model.layers.empty()) return degrees;
  const std::vector<LayerSpec> layers = bare_layers(model);
  std::int64_t heads = 0;
  for (const LayerSpec& layer : layers) heads = std::gcd(heads, heads_of(layer.mixer));
  for (std::int64_t ranks = 2; ranks <= heads; ++ranks) {
    if (heads % ranks == 0 && obstacle_to(layers, dtype, ranks).empty()) {
      degrees.push_back(ranks);
    }
  }
  return degrees;
}

std::vector<std::int64_t> tp_degrees(const ModelSpec& model) {
  return tp_degrees(model, own_dtype(model));
}

void check_tp(const ModelSpec& model, Dtype dtype, std::int64_t ranks) {
  if (ranks == 1) return;
  if (ranks < 1 || ranks > most_ranks) {
    throw InputError(fmt::format("--tp is {}, and must be from 1 to {}", ranks, most_ranks));
  }
  const std::string obstacle = obstacle_to(bare_layers(model), dtype, ranks);
  if (obstacle.empty()) return;
  std::vector<std::string> degrees;
  for (const std::int64_t degree : tp_degrees(model, dtype)) {
    degrees.push_back(std::to_string(degree));
  }
  throw InputError(fmt::format(
      "--tp {} does not divide {}; this model takes --tp {}{}", ranks, obstacle, joined(degrees),
      obstacle.find("experts") != std::string::npos ? ", or more with --ep" : ""));
}

ModelSpec shard(ModelSpec model, Dtype dtype, std::int64_t ranks) {
  if (ranks == model.ranks) return model;
  if (model.ranks != 1) throw InputError("a model's shard cannot be split again");
  check_tp(model, dtype, ranks);
  model.ranks = ranks;
  Splitter{.ranks = ranks, .stored = dtype == Dtype::stored}.split_layers(model.layers);
  model.embedding.rows = divide_up(round_up(model.vocabulary(), vocabulary_padding), ranks);
  for (LinearSpec& input : model.layer_inputs) input.rows = divide_up(input.rows, ranks);
  if (model.head) model.head->rows = model.embedding.rows;
  return model;
}

}  // namespace memprof
