#include "models/formats/layers/recurrent.hpp"

#include "base/json_fields.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_taps = 64;

void add_common_parts(const Modules& in, std::int64_t hidden, const char* taps_key,
                      LinearAttentionSpec& a) {
  a.convolution =
      in.tensor("conv1d.weight", {a.channels(), 1, in.settings.count(taps_key, most_taps)});
  a.decay_rates = in.tensor("A_log", {a.value_heads});
  a.step_biases = in.tensor("dt_bias", {a.value_heads});
  a.norm = in.norm("norm", a.value_dim);
  a.norm.kind = NormKind::rms;
  a.output = in.linear("out_proj", hidden, a.value_heads * a.value_dim, false);
}

}  // namespace

LinearAttentionSpec read_delta_rule(const Modules& in, std::int64_t hidden) {
  const Settings& s = in.settings;
  LinearAttentionSpec a{.key_heads = s.count("linear_num_key_heads", most_heads),
                        .value_heads = s.count("linear_num_value_heads", most_heads),
                        .key_dim = s.count("linear_key_head_dim", largest_head),
                        .value_dim = s.count("linear_value_head_dim", largest_head),
                        .fp32_server_state = s.value("mamba_ssm_dtype") == "float32"};
  if (a.value_heads % a.key_heads != 0) {
    throw InputError(
        fmt::format("linear_num_key_heads ({}) must divide linear_num_value_heads ({})",
                    a.key_heads, a.value_heads));
  }
  const std::int64_t values = a.value_heads * a.value_dim;
  const std::vector<std::string> names = s.names("linear_inputs");
  const auto rows = names.size() == 2
                        ? std::vector{a.channels() + values, 2 * a.value_heads}
                        : std::vector{a.channels(), values, a.value_heads, a.value_heads};
  for (std::size_t i = 0; i < names.size(); ++i) {
    a.projections.push_back(in.linear(names[i], rows[i], hidden, false));
  }
  add_common_parts(in, hidden, "linear_conv_kernel_dim", a);
  return a;
}

// As vLLM's MambaMixer2, and its NemotronHForCausalLMConfig for the state's dtype.
void read_mamba(const Modules& in, std::int64_t hidden, LayerSpec& layer) {
  const Settings& s = in.settings;
  LinearAttentionSpec a{.key_heads = s.count("n_groups", most_heads),
                        .value_heads = s.count("mamba_num_heads", most_heads),
                        .key_dim = s.count("ssm_state_size", largest_head),
                        .value_dim = s.count("mamba_head_dim", largest_head),
                        .fp32_server_state = s.value("mamba_ssm_cache_dtype") == "float32"};
  if (a.value_heads % a.key_heads != 0) {
    throw InputError(
        fmt::format("n_groups ({}) must divide mamba_num_heads ({})", a.key_heads, a.value_heads));
  }
  const std::int64_t values = a.value_heads * a.value_dim;
  a.projections = {
      in.linear("in_proj", a.channels() + values + a.value_heads, hidden, s.flag("use_bias"))};
  add_common_parts(in, hidden, "conv_kernel", a);
  a.norm.size = values;
  a.output.bias = s.flag("use_bias");
  layer.extra_tensors.push_back(in.tensor("D", {a.value_heads}));
  if (s.flag("use_conv_bias"))
    layer.extra_tensors.push_back(in.tensor("conv1d.bias", {a.channels()}));
  layer.mixer = std::move(a);
}

// Its decay, and its gate unless that has full rank, pass through a head's width.
void read_kimi_delta_rule(const Modules& in, std::int64_t hidden, LayerSpec& layer) {
  const Settings& s = in.settings;
  const std::int64_t heads = s.count("linear_num_value_heads", most_heads);
  const std::int64_t dim = s.count("linear_value_head_dim", largest_head);
  LinearAttentionSpec a{.key_heads = heads,
                        .value_heads = heads,
                        .key_dim = dim,
                        .value_dim = dim,
                        .fp32_server_state = true};
  for (const char* name : {"q_proj", "k_proj", "v_proj"})
    a.projections.push_back(in.linear(name, heads * dim, hidden, false));
  a.projections.push_back(in.linear("b_proj", heads, hidden, false));
  for (const std::string part : {"f", "g"}) {
    if (part == "g" && s.flag("use_full_rank_gate")) {
      layer.split_extras.push_back(in.linear("g_proj", heads * dim, hidden, false));
      continue;
    }
    layer.whole_extras.push_back(in.linear(part + "_a_proj", dim, hidden, false));
    layer.split_extras.push_back(in.linear(part + "_b_proj", heads * dim, dim, false));
  }
  add_common_parts(in, hidden, "linear_conv_kernel_dim", a);
  a.output.parts = {in.prefix + "o_proj"};
  layer.mixer = std::move(a);
}

}  // namespace memprof
