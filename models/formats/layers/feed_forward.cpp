#include "models/formats/layers/feed_forward.hpp"

#include "base/json_fields.hpp"
#include "base/text.hpp"
#include "models/formats/layers/mixers.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_experts = 1024;
constexpr std::int64_t most_shared_experts = 64;

Activation read_activation(const Settings& s) {
  // A footprint is the same with any.
  if (s.trait("footprint_only")) return Activation::silu;
  static const std::map<std::string, Activation> known = {
      {"silu", Activation::silu},         {"swish", Activation::silu},
      {"gelu", Activation::gelu},         {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"gelu_new", Activation::gelu_new}, {"relu", Activation::relu}};
  const auto name = from_json_value<std::string>(s.value("hidden_act"), "hidden_act");
  const auto found = known.find(name);
  if (found == known.end()) refuse_unsupported("the activation " + in_quotes(name));
  return found->second;
}

MlpSpec read_mlp(const Modules& in, std::int64_t hidden, std::int64_t width) {
  const Settings& s = in.settings;
  MlpSpec mlp{.activation = read_activation(s), .gated = !s.trait("ungated")};
  const std::vector<std::string> names = s.names("mlp_inputs");
  const std::int64_t rows = mlp.gated && names.size() == 1 ? 2 * width : width;
  for (const std::string& name : names) {
    mlp.inputs.push_back(in.linear(name, rows, hidden, s.trait("mlp_bias")));
  }
  mlp.output = in.linear(s.name("mlp_output"), hidden, width, s.trait("mlp_bias"));
  return mlp;
}

bool has_experts(const Settings& s, std::int64_t layer) {
  if (s.name("experts").empty()) return false;
  if (const auto listed = s.marks("experts", layer)) return *listed;
  if (const char* key = "moe_layers_enum"; s.has_default("share_expert_dim") && s.given(key)) {
    if (s.value(key).is_array())
      return std::ranges::count(from_json_value<std::vector<std::int64_t>>(s.value(key), key),
                                layer) > 0;
    auto listed = from_json_value<std::string>(s.value(key), key);
    std::erase(listed, ' ');
    return std::ranges::count(split_at(listed, ','), std::to_string(layer)) > 0;
  }
  if (const char* key = "first_k_dense_replace"; s.has_default(key)) {
    if (s.given("moe_layer_freq") && s.value("moe_layer_freq") != 1)
      refuse_unsupported("moe_layer_freq");
    return layer >= from_json_value<std::int64_t>(s.value(key), key);
  }
  if (!s.has_default("decoder_sparse_step")) return true;
  if (s.given("mlp_only_layers")) {
    const auto dense =
        from_json_value<std::vector<std::int64_t>>(s.value("mlp_only_layers"), "mlp_only_layers");
    if (std::ranges::find(dense, layer) != dense.end()) return false;
  }
  return (layer + 1) % s.count("decoder_sparse_step", most_layers) == 0;
}

void read_groups(const Modules& in, ExpertsSpec& e) {
  const Settings& s = in.settings;
  e.routing_scale = s.number("routed_scaling_factor");
  const bool biased = e.routing == Routing::grouped_sigmoid;
  if (biased) {
    e.choice_bias = TensorSpec{
        .name = in.prefix + "gate.e_score_correction_bias", .shape = {e.count}, .buffer = true};
  } else if (const Json& method = s.value("topk_method"); method != "group_limited_greedy") {
    if (method != "greedy")
      refuse_unsupported("topk_method " + excerpt(method) + " in this family");
    return;
  }
  e.groups = s.count("n_group", biased ? e.count / 2 : e.count);
  e.groups_per_token = s.count("topk_group", e.groups);
  if (e.count % e.groups != 0) {
    throw InputError(
        fmt::format("n_group ({}) must divide n_routed_experts ({})", e.groups, e.count));
  }
  if (e.per_token > e.count / e.groups * e.groups_per_token) {
    throw InputError(
        fmt::format("num_experts_per_tok ({}) is more than topk_group ({}) groups hold",
                    e.per_token, e.groups_per_token));
  }
}

void read_router(const Modules& in, std::int64_t hidden, ExpertsSpec& e) {
  const Settings& s = in.settings;
  e.per_token = s.count("num_experts_per_tok", e.count);
  e.normalize_routing = s.trait("normalize_routing");
  e.fp32_routing = s.trait("fp32_routing");
  e.router = in.linear(s.name("router"), e.count, hidden, s.trait("expert_bias"));
  e.router.quantizable = false;
  e.router.fp32 = s.trait("fp32_router");
  const std::string routing = s.choice("routing");
  if (routing == "softmax_of_best") e.routing = Routing::softmax_of_best;
  if (routing == "grouped_softmax") e.routing = Routing::grouped_softmax;
  if (routing == "grouped_sigmoid") e.routing = Routing::grouped_sigmoid;
  if (routing.starts_with("grouped")) read_groups(in, e);
}

/// The experts take and give `inner` values, which is the hidden size unless they have a latent.
ExpertsSpec read_experts(const Modules& in, std::int64_t hidden, std::int64_t inner) {
  const Settings& s = in.settings;
  ExpertsSpec e{.count = s.count("num_experts", most_experts)};
  read_router(in, hidden, e);

  const std::int64_t width = s.count("moe_intermediate_size", largest_intermediate);
  const auto stacked = [&](std::int64_t rows, std::int64_t columns) {
    return LinearSpec{.rows = e.count * rows,
                      .columns = columns,
                      .bias = s.trait("expert_bias"),
                      .transposed = s.trait("transposed_experts")};
  };
  const bool gated = !s.trait("ungated");
  LinearSpec gate_up = stacked((gated ? 2 : 1) * width, inner);
  LinearSpec down = stacked(inner, width);
  const bool own_names = !s.name("expert_output").empty();
  const std::vector<std::string> inputs = s.names(own_names ? "expert_inputs" : "mlp_inputs");
  const std::string output = s.name(own_names ? "expert_output" : "mlp_output");
  for (std::int64_t expert = 0; expert < e.count; ++expert) {
    const std::string prefix = fmt::format("{}experts.{}.", in.prefix, expert);
    for (const std::string& name : inputs) gate_up.parts.push_back(prefix + name);
    down.parts.push_back(prefix + output);
  }
  e.stacked = {
      .activation = s.trait("clamped_swiglu") ? Activation::clamped_swiglu : read_activation(s),
      .gated = gated,
      .inputs = {gate_up},
      .output = down};
  return e;
}

/// Adds the projections into the experts' latent and out of it, if they have one. Returns the width
/// that the experts take.
std::int64_t read_expert_latent(const Modules& in, std::int64_t hidden, LayerSpec& layer) {
  const Settings& s = in.settings;
  const std::vector<std::string> names = s.names("expert_latent");
  const std::int64_t latent = names.empty() ? 0 : s.amount("moe_latent_size", largest_hidden);
  if (latent == 0) return hidden;
  for (LinearSpec projection :
       {in.plain(names[0], latent, hidden), in.plain(names[1], hidden, latent)}) {
    projection.quantizable = !s.trait("plain_expert_latent");
    layer.whole_extras.push_back(std::move(projection));
  }
  return latent;
}

}  // namespace

MlpSpec read_dense_mlp(const Modules& in, std::int64_t hidden, std::int64_t width) {
  return read_mlp(in.under(in.settings.name("mlp")), hidden, width);
}

void read_sparse_mlp(const Modules& in, std::int64_t hidden, LayerSpec& layer) {
  const Settings& s = in.settings;
  const Modules block = in.under(s.name("experts"));
  ExpertsSpec experts = read_experts(block, hidden, read_expert_latent(block, hidden, layer));
  const std::string shared = s.name("shared_expert");
  const char* width_key = "shared_expert_intermediate_size";
  if (const char* key = "n_shared_experts"; s.has_default(key)) {
    if (!s.nullable(key).is_null() && s.value(key) != 0) {
      const std::int64_t width = s.trait("sizes_shared_expert")
                                     ? s.count(width_key, largest_intermediate)
                                     : experts.stacked.output.columns;
      layer.mlp = read_mlp(in.under(shared), hidden, s.count(key, most_shared_experts) * width);
    }
  } else if (!shared.empty()) {
    layer.mlp = read_mlp(in.under(shared), hidden, s.count(width_key, largest_intermediate));
    experts.shared_gate = in.plain(shared + "_gate", 1, hidden);
  }
  layer.experts = std::move(experts);
}

void read_feed_forward(const Modules& in, std::int64_t hidden, std::int64_t index,
                       LayerSpec& layer) {
  const Settings& s = in.settings;
  if (has_experts(s, index)) return read_sparse_mlp(in, hidden, layer);
  const auto width = s.optional_count("intermediate_size", largest_intermediate);
  const bool doubled = borrows_cache(s, index) && s.flag("use_double_wide_mlp");
  layer.mlp = read_dense_mlp(in, hidden, width.value_or(4 * hidden) * (doubled ? 2 : 1));
  if (!s.has_default("enable_moe_block") || !s.flag("enable_moe_block")) return;
  ExpertsSpec& experts = layer.experts.emplace(read_experts(in, hidden, hidden));
  experts.scales = {in.tensor("router.scale", {hidden}),
                    in.tensor("router.per_expert_scale", {experts.count})};
  layer.branch_norms = in.norms("branch_norms", hidden);
}

}  // namespace memprof
