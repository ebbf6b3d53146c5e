#include "models/formats/layers/mixers.hpp"

#include <cmath>

#include "base/json_fields.hpp"
#include "models/formats/layers/recurrent.hpp"
#include "models/formats/layers/sparse_attention.hpp"
#include "models/formats/rope.hpp"

namespace memprof {
namespace {

enum class LayerType : std::uint8_t { full, local, linear };

bool is_local_by_rule(const Settings& s, std::int64_t layer) {
  const std::string rule = s.choice("windows");
  if (rule == "pattern") return (layer + 1) % s.count("sliding_window_pattern", most_layers) != 0;
  if (rule == "listed") throw InputError("layer_types is missing");
  if (rule == "all" || rule == "none") return rule == "all";
  const bool lower =
      layer < from_json_value<std::int64_t>(s.value("max_window_layers"), "max_window_layers");
  return rule == "upper_layers" ? !lower : lower && layer % 2 == 0;
}

/// Kimi counts its layers from 1.
bool has_kimi_delta_rule(const Settings& s, std::int64_t layer) {
  const char* key = "kda_layers";
  if (!s.has_default("use_full_rank_gate")) return false;
  if (!s.given(key)) throw InputError("linear_attn_config.kda_layers is missing");
  const auto listed = from_json_value<std::vector<std::int64_t>>(s.value(key), key);
  return std::ranges::count(listed, layer + 1) > 0;
}

LayerType layer_type(const Settings& s, std::int64_t layer, std::int64_t layers) {
  if (s.trait("footprint_only") && !s.has_default("global_head_dim")) {
    const std::optional<bool> listed = s.marks("local", layer);
    return (listed ? *listed : is_local_by_rule(s, layer)) ? LayerType::local : LayerType::full;
  }
  const Json& types = s.value("layer_types");
  const bool hybrid = s.has_default("full_attention_interval");
  if (s.has_default("global_head_dim") && layer == layers - 1) return LayerType::full;
  if (types.is_null()) {
    if (hybrid && (layer + 1) % s.count("full_attention_interval", most_layers) != 0)
      return LayerType::linear;
    return is_local_by_rule(s, layer) ? LayerType::local : LayerType::full;
  }
  if (!types.is_array() || std::ssize(types) != layers) {
    throw InputError(fmt::format("layer_types must be a list of {}, one for each layer", layers));
  }
  const Json& type = types[layer];
  if (type == "full_attention") return LayerType::full;
  if (type != (hybrid ? "linear_attention" : "sliding_attention")) {
    refuse_unsupported("the layer type " + excerpt(type) + " in this family");
  }
  return hybrid ? LayerType::linear : LayerType::local;
}

/// 0 is none.
std::int64_t read_window(const Settings& s) {
  const Json& window = s.nullable("sliding_window");
  const bool off = s.has_default("use_sliding_window") && !s.flag("use_sliding_window");
  if (off || window.is_null() || window == 0 || window == "Infinity") return 0;
  // Transformers would trim such a model's cache and yet attend to everything in prefill.
  if (s.choice("windows") == "none") refuse_unsupported("sliding_window in this family");
  const std::int64_t size = read_count(window, "sliding_window", std::int64_t{1} << 40);
  if (size < 2) throw InputError("sliding_window must be at least 2");
  return size;
}

double attention_scale(const Settings& s, std::int64_t head_dim, std::int64_t layer) {
  if (s.trait("normed_values")) return 1;
  if (s.has_default("attention_multiplier")) return s.number("attention_multiplier");
  if (s.has_default("query_pre_attn_scalar"))
    return 1 / std::sqrt(s.number("query_pre_attn_scalar"));
  double scale = 1 / std::sqrt(static_cast<double>(head_dim));
  if (s.has_default("scale_attn_weights")) {
    if (!s.flag("scale_attn_weights")) scale = 1;
    if (s.flag("scale_attn_by_inverse_layer_idx")) scale /= static_cast<double>(layer + 1);
  }
  return scale;
}

std::int64_t read_head_dim(const Settings& s) {
  if (const auto given = s.optional_count("head_dim", largest_head)) return *given;
  const std::int64_t hidden = s.count("hidden_size", largest_hidden);
  const std::int64_t heads = s.count("num_attention_heads", most_heads);
  if (hidden % heads != 0) {
    throw InputError(
        fmt::format("num_attention_heads ({}) must divide hidden_size ({})", heads, hidden));
  }
  return hidden / heads;
}

AttentionSpec read_attention(const Modules& in, std::int64_t hidden, std::int64_t layer, bool local,
                             std::optional<std::int64_t> kv_heads) {
  const Settings& s = in.settings;
  // The layers with a window may have sizes of their own.
  const auto sized = [&](const std::string& key, std::int64_t usual) {
    if (!local || !s.trait("sizes_local_layers")) return usual;
    return s.optional_count("swa_" + key, most_heads).value_or(usual);
  };
  AttentionSpec a;
  a.heads = sized("num_attention_heads", s.count("num_attention_heads", most_heads));
  const bool ungrouped = s.nullable("num_key_value_heads").is_null();
  if (!kv_heads) kv_heads = ungrouped ? a.heads : s.count("num_key_value_heads", most_heads);
  a.kv_heads = sized("num_key_value_heads", *kv_heads);
  const bool values_are_keys =
      !local && s.has_default("attention_k_eq_v") && s.flag("attention_k_eq_v");
  if (values_are_keys)
    a.kv_heads = s.optional_count("num_global_key_value_heads", most_heads).value_or(a.kv_heads);
  if (a.heads % a.kv_heads != 0) {
    throw InputError(fmt::format("num_key_value_heads ({}) must divide num_attention_heads ({})",
                                 a.kv_heads, a.heads));
  }
  a.head_dim = !local && s.has_default("global_head_dim") ? s.count("global_head_dim", largest_head)
                                                          : sized("head_dim", read_head_dim(s));
  a.value_dim = s.has_default("v_head_dim")
                    ? sized("v_head_dim", s.count("v_head_dim", largest_head))
                    : a.head_dim;
  a.borrows_cache = borrows_cache(s, layer);
  a.normed_values = s.trait("normed_values");
  a.window = local ? read_window(s) : 0;
  a.chunked = a.window > 0 && s.trait("chunked");
  a.scale = attention_scale(s, a.head_dim, layer);
  a.softcap = read_softcap(s, "attention_softcap", "attn_logit_softcapping");
  if (s.name("positions").empty() && !s.trait("no_rope"))
    a.rope = local && s.has_default("rope_local_base_freq") ? 1 : 0;
  a.partial_rope = s.trait("partial_rope");
  a.fp32_softmax = !s.trait("plain_softmax");

  a.gated = s.has_default("attn_output_gate");
  if (a.gated && !s.flag("attn_output_gate")) refuse_unsupported("attn_output_gate: false");
  std::vector<std::string> names = s.names("qkv");
  if (values_are_keys) names.pop_back();
  if (a.borrows_cache) names.resize(1);
  a.projections.resize(names.size());
  const std::vector<std::int64_t> rows = a.projection_rows();
  for (std::size_t i = 0; i < names.size(); ++i) {
    a.projections[i] = in.linear(names[i], rows[i], hidden, s.trait("qkv_bias"));
  }
  a.output =
      in.linear(s.name("attention_output"), hidden, a.heads * a.value_dim, s.trait("output_bias"));
  if (!s.has_default("use_qk_norm") || s.flag("use_qk_norm"))
    a.head_norms = in.norms("head_norms", a.head_dim);
  if (a.borrows_cache) a.head_norms.resize(1);
  if (s.trait("norms_all_heads")) {
    a.head_norms[0].size *= a.heads;
    a.head_norms[1].size *= a.kv_heads;
  }
  if (s.trait(local ? "local_sinks" : "global_sinks"))
    a.sinks = in.tensor(s.name("sinks"), {a.heads});
  return a;
}

LatentAttentionSpec read_latent_attention(const Modules& in, std::int64_t hidden) {
  const Settings& s = in.settings;
  LatentAttentionSpec a;
  a.heads = s.count("num_attention_heads", most_heads);
  if (s.optional_count("num_key_value_heads", most_heads).value_or(a.heads) != a.heads) {
    refuse_unsupported("num_key_value_heads that differs from num_attention_heads in this family");
  }
  a.latent_dim = s.count("kv_lora_rank", largest_latent);
  a.plain_dim = s.count("qk_nope_head_dim", largest_head);
  a.rotated_dim = s.count("qk_rope_head_dim", largest_head);
  a.value_dim = s.count("v_head_dim", largest_head);
  a.interleaved_rope = s.trait("interleaved_rope");
  if (!s.trait("no_rope")) a.rope = 0;
  a.scale = yarn_score_gain(s) / std::sqrt(static_cast<double>(a.key_dim()));

  const bool bias = s.flag("attention_bias");
  // Transformers does not pass rms_norm_eps on to these.
  const auto norm = [&](const char* name, std::int64_t size) {
    return NormSpec{.name = in.prefix + name, .size = size, .epsilon = 1e-6};
  };
  if (s.nullable("q_lora_rank").is_null()) {
    a.query = in.linear("q_proj", a.heads * a.key_dim(), hidden, false);
  } else {
    const std::int64_t rank = s.count("q_lora_rank", largest_latent);
    a.query_compression = in.linear("q_a_proj", rank, hidden, bias);
    a.query_norm = norm("q_a_layernorm", rank);
    a.query = in.linear("q_b_proj", a.heads * a.key_dim(), rank, false);
  }
  a.compression = in.linear("kv_a_proj_with_mqa", a.latent_dim + a.rotated_dim, hidden, bias);
  a.latent_norm = norm("kv_a_layernorm", a.latent_dim);
  a.expansion = in.linear("kv_b_proj", a.heads * (a.plain_dim + a.value_dim), a.latent_dim, false);
  a.output = in.linear("o_proj", hidden, a.heads * a.value_dim, bias);
  return a;
}

/// A gate for each of the heads' results, or for each head.
void add_output_gate(const Modules& in, std::int64_t hidden, const Scoring& a,
                     std::int64_t value_dim, LayerSpec& layer) {
  const Settings& s = in.settings;
  if (!s.trait("gates_output")) return;
  const std::int64_t rows = a.heads * (s.trait("gates_whole_heads") ? 1 : value_dim);
  layer.split_extras.push_back(in.linear(s.name("output_gate"), rows, hidden, false));
}

}  // namespace

void read_mixer(const Modules& in, std::int64_t hidden, std::int64_t index, std::int64_t layers,
                LayerSpec& layer) {
  const Settings& s = in.settings;
  if (s.has_default("o_groups"))
    return read_pooled_attention(in.under("attn"), hidden, index, layer);
  const Modules attention = in.under("self_attn");
  if (has_kimi_delta_rule(s, index)) return read_kimi_delta_rule(attention, hidden, layer);
  if (s.choice("windows") == "none") read_window(s);
  const LayerType type = layer_type(s, index, layers);
  if (type == LayerType::linear) {
    layer.mixer = read_delta_rule(in.under("linear_attn"), hidden);
  } else if (s.has_default("kv_lora_rank")) {
    const auto& a =
        layer.mixer.emplace<LatentAttentionSpec>(read_latent_attention(attention, hidden));
    add_output_gate(attention, hidden, a, a.value_dim, layer);
  } else {
    const auto& a = layer.mixer.emplace<AttentionSpec>(
        read_attention(in, hidden, index, type == LayerType::local, std::nullopt));
    add_output_gate(attention, hidden, a, a.value_dim, layer);
  }
  read_index(attention, hidden, index, layer);
}

AttentionSpec read_full_attention(const Modules& in, std::int64_t hidden, std::int64_t index,
                                  std::optional<std::int64_t> kv_heads) {
  read_window(in.settings);
  return read_attention(in, hidden, index, false, kv_heads);
}

bool borrows_cache(const Settings& s, std::int64_t index) {
  if (!s.has_default("global_head_dim")) return false;
  const std::int64_t layers = s.count("num_hidden_layers", most_layers);
  return index >= layers - s.amount("num_kv_shared_layers", layers - 1);
}

std::int64_t rope_head_dim(const Settings& settings) {
  return settings.has_default("qk_rope_head_dim") ? settings.count("qk_rope_head_dim", largest_head)
                                                  : read_head_dim(settings);
}

double read_softcap(const Settings& settings, const char* trait, const char* key) {
  const Json& cap = settings.nullable(key);
  return !settings.trait(trait) || cap.is_null() || cap == "Infinity" ? 0 : read_positive(cap, key);
}

}  // namespace memprof
