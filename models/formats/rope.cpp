#include "models/formats/rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json_fields.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

/// One kind of layer's parameters, with those that may also stand at the config's top level.
struct Parameters {
  const Json& own;
  double theta = 0;
  std::int64_t dims = 0;
  double original_context = 0;
  double context = 0;

  double get(const char* key) const {
    return read_positive(member(own, key), fmt::format("RoPE's {}", key));
  }
  double get(const char* key, double absent) const {
    return member(own, key).is_null() || member(own, key) == 0 ? absent : get(key);
  }
  double stretch() const { return get("factor", context / original_context); }
};

/// The plain frequencies, each passed through `adjust(pair index, frequency)`.
template <class Adjust>
std::vector<float> frequencies(const Parameters& p, Adjust adjust) {
  std::vector<float> result;
  for (std::int64_t pair = 0; pair < p.dims / 2; ++pair) {
    const double exponent = 2.0 * static_cast<double>(pair) / static_cast<double>(p.dims);
    const double frequency = adjust(pair, std::pow(p.theta, -exponent));
    if (!(std::abs(frequency) < 1e30)) throw InputError("RoPE's parameters are out of range");
    result.push_back(static_cast<float>(frequency));
  }
  return result;
}

RopeSpec linear(const Parameters& p, double factor) {
  return {.frequencies = frequencies(p, [factor](std::int64_t, double f) { return f / factor; })};
}

/// Slows long waves by the factor, keeps short ones, and blends those between.
RopeSpec llama3(const Parameters& p) {
  const double factor = p.get("factor");
  const double low = p.get("low_freq_factor");
  const double high = p.get("high_freq_factor");
  return {.frequencies = frequencies(p, [&](std::int64_t, double f) {
            const double turns = p.original_context * f / full_turn;
            if (turns <= low) return f / factor;
            return std::lerp(f / factor, f, turns >= high ? 1 : (turns - low) / (high - low));
          })};
}

double yarn_gain(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

RopeSpec yarn(const Parameters& p) {
  const double factor = p.stretch();
  const auto dims = static_cast<double>(p.dims);
  const auto pair_with_turns = [&](double turns) {
    return dims * std::log(p.original_context / (turns * full_turn)) / (2 * std::log(p.theta));
  };
  const bool whole = member(p.own, "truncate") != false;
  const double fast = pair_with_turns(p.get("beta_fast", 32));
  const double slow = pair_with_turns(p.get("beta_slow", 1));
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, dims - 1);
  const double span = high == low ? 0.001 : high - low;

  const auto gain = [factor](double weight) { return yarn_gain(factor, weight); };
  const double weight = p.get("mscale", 0);
  const double all_weight = p.get("mscale_all_dim", 0);
  const double scale = weight > 0 && all_weight > 0 ? gain(weight) / gain(all_weight) : gain(1);

  const auto blend = [&](std::int64_t pair, double f) {
    return std::lerp(f, f / factor, std::clamp((static_cast<double>(pair) - low) / span, 0.0, 1.0));
  };
  return {.frequencies = frequencies(p, blend), .scale = p.get("attention_factor", scale)};
}

RopeSpec longrope(const Parameters& p) {
  const auto divided_by = [&](const char* key) {
    const auto divisors = from_json_value<std::vector<double>>(member(p.own, key), key);
    if (std::ssize(divisors) != p.dims / 2) {
      throw InputError(fmt::format("{} has {} numbers, and the heads rotate {} pairs", key,
                                   divisors.size(), p.dims / 2));
    }
    return frequencies(p, [&](std::int64_t pair, double f) { return f / divisors[pair]; });
  };
  const double factor = p.stretch();
  const double scale =
      factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(p.original_context));
  return {.frequencies = divided_by("short_factor"),
          .long_frequencies = divided_by("long_factor"),
          .long_after = static_cast<std::int64_t>(p.original_context),
          .scale = p.get("attention_factor", scale)};
}

std::string rope_type(const Settings& settings, const Json& own) {
  const Json& named = member(own, member(own, "rope_type").is_null() ? "type" : "rope_type");
  if (named.is_null()) return "default";
  auto type = from_json_value<std::string>(named, "rope_type");
  const bool old_name = type == "su" || (type == "yarn" && settings.trait("yarn_means_longrope"));
  return old_name ? "longrope" : type;
}

void add_rope(const Settings& settings, const Json& own, const char* theta_key,
              std::int64_t head_dim, std::int64_t max_positions, Ropes& ropes) {
  if (!own.is_null() && !own.is_object()) {
    throw InputError("the RoPE settings must be an object, not " + excerpt(own));
  }
  // Where the sections only choose among positions, text gives them all the same one.
  if (own.contains("mrope_section") && !settings.trait("plain_mrope"))
    refuse_unsupported("multimodal RoPE (mrope_section)");
  Parameters p{.own = own, .context = static_cast<double>(max_positions)};
  p.theta = p.get("rope_theta", settings.number(theta_key));

  const char* share_key = "partial_rotary_factor";
  const double share =
      p.get(share_key, settings.value(share_key).is_null() ? 1 : settings.number(share_key));
  if (share > 1) throw InputError("partial_rotary_factor must be at most 1");
  const std::string type = rope_type(settings, own);
  if (type == "proportional") {
    // Every pair is rotated, and all but this share of them by nothing.
    p.dims = head_dim;
    const auto turning = static_cast<std::int64_t>(share * static_cast<double>(head_dim) / 2);
    ropes.specs.push_back(
        {.frequencies =
             frequencies(p, [&](std::int64_t pair,
                                double f) { return pair < turning ? f / p.get("factor", 1) : 0; }),
         .positions = max_positions});
    return;
  }
  if (share < 1 && !settings.trait("partial_rope")) {
    refuse_unsupported("partial_rotary_factor in this family");
  }
  p.dims = static_cast<std::int64_t>(static_cast<double>(head_dim) * share);
  if (p.dims < 2 || p.dims % 2 != 0) {
    throw InputError(fmt::format("RoPE needs an even number of dimensions, not {}", p.dims));
  }

  const char* original_key = "original_max_position_embeddings";
  const Json& original = settings.value(original_key).is_null() ? member(own, original_key)
                                                                : settings.value(original_key);
  p.original_context = static_cast<double>(
      original.is_null() ? max_positions : read_count(original, original_key, largest_context));

  // "dynamic" differs from the default only past max_position_embeddings, where no run goes.
  if (type == "default" || type == "dynamic" || type == "mrope") {
    ropes.specs.push_back(linear(p, 1));
  } else if (type == "linear") {
    ropes.specs.push_back(linear(p, p.get("factor")));
    // Gemma 3 counts the factor into its own limit already.
    if (!settings.has_default("rope_local_base_freq")) {
      ropes.stretched_context =
          std::llround(std::min<double>(p.get("factor") * p.original_context, largest_context));
    }
  } else if (type == "llama3") {
    ropes.specs.push_back(llama3(p));
  } else if (type == "longrope") {
    ropes.specs.push_back(longrope(p));
  } else if (type == "yarn") {
    ropes.specs.push_back(yarn(p));
    ropes.stretched_context =
        std::llround(std::min<double>(p.stretch() * p.original_context, largest_context));
  } else {
    refuse_unsupported("rope_type " + in_quotes(type));
  }
  const double stretched = type == "yarn"       ? p.stretch() * p.original_context
                           : type == "longrope" ? p.context + p.original_context
                           : type == "llama3"   ? p.context
                                                : p.get("factor", 1) * p.context;
  ropes.specs.back().positions = std::llround(std::min<double>(stretched, largest_context));
  // vLLM's DeepseekScalingRotaryEmbedding, and both of DeepSeek-V4's.
  ropes.specs.back().fp32_table = settings.has_default("qk_rope_head_dim") &&
                                  (type == "yarn" || settings.has_default("rope_local_base_freq"));
}

}  // namespace

Ropes read_ropes(const Settings& settings, std::int64_t head_dim, std::int64_t max_positions) {
  const Json& modern = settings.value("rope_parameters");
  const bool by_layer = modern.contains("full_attention") || modern.contains("sliding_attention");
  const bool local_rope = settings.has_default("rope_local_base_freq");
  if (by_layer && !local_rope) refuse_unsupported("rope_parameters by layer type in this family");

  const Json& base = by_layer ? member(modern, "full_attention") : modern;
  const Json& scaling = settings.value("rope_scaling");
  Json global = scaling.is_null() ? base : scaling;
  if (global.is_object() && base.contains("rope_theta")) {
    global.emplace("rope_theta", base["rope_theta"]);
  }

  Ropes ropes;
  const bool wider = settings.has_default("global_head_dim");
  add_rope(settings, global, "rope_theta",
           wider ? settings.count("global_head_dim", 1024) : head_dim, max_positions, ropes);
  ropes.specs[0].per_sequence = settings.trait("plain_mrope");
  if (local_rope) {
    add_rope(settings, member(modern, "sliding_attention"), "rope_local_base_freq", head_dim,
             max_positions, ropes);
  }
  return ropes;
}

double yarn_score_gain(const Settings& settings) {
  const Json& scaling = settings.value("rope_scaling");
  const Parameters p{.own = scaling.is_null() ? settings.value("rope_parameters") : scaling};
  if (rope_type(settings, p.own) == "default") return 1;
  return std::pow(yarn_gain(p.get("factor", 1), p.get("mscale_all_dim", 0)), 2);
}

}  // namespace memprof
