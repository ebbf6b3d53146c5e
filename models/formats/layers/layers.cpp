#include "models/formats/layers/layers.hpp"

#include <ranges>

#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "models/formats/config.hpp"
#include "models/formats/layers/feed_forward.hpp"
#include "models/formats/layers/mixers.hpp"
#include "models/formats/layers/recurrent.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_residual_streams = 64;
/// Nemotron-NAS rounds its MLPs' widths up to this.
constexpr std::int64_t searched_width_step = 256;

/// DeepSeek-V4's residual is several streams, which each half of a layer weighs and mixes.
void add_stream_mixers(const Modules& in, std::int64_t hidden, LayerSpec& layer) {
  const std::int64_t streams = in.settings.count("hc_mult", most_residual_streams);
  const std::int64_t weights = (2 + streams) * streams;
  for (const std::string half : {"hc_attn", "hc_ffn"}) {
    layer.whole_extras.emplace_back(in.plain(half + "_fn", weights, streams * hidden)).fp32 = true;
    layer.extra_tensors.push_back(in.tensor(half + "_base", {weights}));
  }
}

LayerSpec read_usual_layer(const Modules& in, std::int64_t hidden, std::int64_t index,
                           std::int64_t layers) {
  const Settings& s = in.settings;
  LayerSpec layer{.attention_norm = in.norm(s.name("attention_norm"), hidden)};
  read_mixer(in, hidden, index, layers, layer);
  layer.mlp_norm = in.norm(s.name("mlp_norm"), hidden);
  read_feed_forward(in, hidden, index, layer);
  layer.output_norms = in.norms("output_norms", hidden);
  if (const char* key = "residual_multiplier"; s.has_default(key))
    layer.branch_scale = s.number(key);
  if (const std::string name = s.name("output_scale"); !name.empty())
    layer.output_scale = {.name = in.prefix + name, .shape = {1}, .buffer = true};
  layer.holds_attention_output = s.trait("holds_attention_output");
  if (s.has_default("hc_mult")) add_stream_mixers(in, hidden, layer);
  return layer;
}

/// Nemotron-H's, as a list of names or as a letter for each.
Json read_block_kinds(const Settings& s) {
  const char* pattern_key = "hybrid_override_pattern";
  const char* key = s.given("layers_block_type") ? "layers_block_type" : pattern_key;
  if (!s.given(key)) throw InputError("layers_block_type is missing");
  Json kinds = Json::array();
  if (key == pattern_key) {
    for (const char letter : from_json_value<std::string>(s.value(key), key))
      kinds.push_back(std::string(1, letter));
  } else {
    kinds = from_json_value<std::vector<std::string>>(s.value(key), key);
  }
  check_range(fmt::format("the length of {}", key), std::ssize(kinds), 1, most_layers);
  return kinds;
}

/// A layer of Nemotron-H has one norm, and one part after it.
LayerSpec read_single_block(const Modules& in, std::int64_t hidden, std::int64_t index,
                            const Json& kind) {
  const Settings& s = in.settings;
  LayerSpec layer;
  if (kind == "M" || kind == "mamba" || kind == "linear_attention") {
    read_mamba(in.under("mixer"), hidden, layer);
  } else if (kind == "*" || kind == "attention" || kind == "full_attention") {
    layer.mixer = read_full_attention(in, hidden, index);
  } else if (kind == "E" || kind == "moe") {
    read_sparse_mlp(in, hidden, layer);
  } else if (kind == "-" || kind == "mlp") {
    layer.mlp = read_dense_mlp(in, hidden, s.count("intermediate_size", largest_intermediate));
  } else {
    refuse_unsupported("the layer type " + excerpt(kind) + " in this family");
  }
  (layer.mixes() ? layer.attention_norm : layer.mlp_norm) = in.norm("norm", hidden);
  return layer;
}

/// That half of a layer of Nemotron-NAS, or null if it has none.
const Json* searched_part(const Settings& s, std::int64_t index, const char* half) {
  const Json& part = member(s.of_layer("block_configs", index), half);
  if (!part.is_object())
    throw InputError(fmt::format("block_configs has no {} for layer {}", half, index));
  for (const char* key : {"replace_with_linear", "window_length"}) {
    if (!member(part, key).is_null() && part[key] != false)
      refuse_unsupported(fmt::format("{} in block_configs", key));
  }
  return member(part, "no_op") == true ? nullptr : &part;
}

/// As vLLM's DeciLMDecoderLayer.
LayerSpec read_searched_block(const Modules& in, std::int64_t hidden, std::int64_t index) {
  const Settings& s = in.settings;
  LayerSpec layer;
  if (const Json* part = searched_part(s, index, "attention")) {
    const std::int64_t heads = s.count("num_attention_heads", most_heads);
    const std::int64_t group =
        read_count(member(*part, "n_heads_in_group"), "n_heads_in_group in block_configs", heads);
    layer.attention_norm = in.norm(s.name("attention_norm"), hidden);
    layer.mixer = read_full_attention(in, hidden, index, heads / group);
  }
  if (const Json* part = searched_part(s, index, "ffn")) {
    Json width = member(*part, "intermediate_size");
    if (const Json& factor = member(*part, "ffn_mult"); !factor.is_null() || width.is_null()) {
      const double exact =
          2 * read_positive(factor, "ffn_mult in block_configs") * static_cast<double>(hidden) / 3;
      width = round_up(static_cast<std::int64_t>(std::min<double>(exact, 2 * largest_intermediate)),
                       searched_width_step);
    }
    layer.mlp_norm = in.norm(s.name("mlp_norm"), hidden);
    layer.mlp = read_dense_mlp(
        in, hidden, read_count(width, "an MLP's width in block_configs", largest_intermediate));
  }
  return layer;
}

Modules layer_modules(const Settings& s, std::int64_t index) {
  return {.settings = s, .prefix = fmt::format("{}.{}.", s.name("layers"), index)};
}

/// Gemma 4's small models give each layer an embedding of its own, which it gates and projects.
void add_layer_inputs(const Settings& s, std::int64_t hidden, ModelSpec& model) {
  const char* key = "hidden_size_per_layer_input";
  const std::int64_t width = s.has_default(key) ? s.amount(key, largest_latent) : 0;
  if (width == 0) return;
  const Modules top{.settings = s};
  const std::int64_t all = width * std::ssize(model.layers);
  model.layer_inputs = {top.plain("embed_tokens_per_layer",
                                  s.count("vocab_size_per_layer_input", largest_vocabulary), all),
                        top.plain("per_layer_model_projection", all, hidden)};
  model.layers[0].extra_tensors.push_back(top.tensor("per_layer_projection_norm.weight", {width}));
  for (std::int64_t index = 0; LayerSpec& layer : model.layers) {
    const Modules in = layer_modules(s, index++);
    layer.whole_extras.push_back(in.linear("per_layer_input_gate", width, hidden, false));
    layer.whole_extras.push_back(in.linear("per_layer_projection", hidden, width, false));
    layer.output_norms.push_back(in.norm("post_per_layer_input_norm", hidden));
  }
}

}  // namespace

void read_layers(const Settings& s, std::int64_t hidden, ModelSpec& model) {
  const Json kinds = s.trait("single_blocks") ? read_block_kinds(s) : Json();
  const std::int64_t count =
      kinds.is_null() ? s.count("num_hidden_layers", most_layers) : std::ssize(kinds);
  for (std::int64_t index = 0; index < count; ++index) {
    const Modules in = layer_modules(s, index);
    model.layers.push_back(!kinds.is_null() ? read_single_block(in, hidden, index, kinds[index])
                           : s.trait("searched_blocks")
                               ? read_searched_block(in, hidden, index)
                               : read_usual_layer(in, hidden, index, count));
  }
  const auto attends = [](const LayerSpec& layer) {
    return layer.mixes() && scoring_of(layer.mixer) != nullptr;
  };
  if (s.trait("footprint_only") && std::ranges::none_of(model.layers, attends))
    refuse_unsupported("a model with no attention in this family");
  for (LayerSpec& layer : std::views::reverse(model.layers)) {
    auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    if (attention == nullptr || attention->window == 0) continue;
    attention->offers_states = attention->normed_values;
    break;
  }
  add_layer_inputs(s, hidden, model);
}

}  // namespace memprof
