#include "models/formats/config.hpp"

#include <cmath>

#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "models/formats/layers/layers.hpp"
#include "models/formats/layers/mixers.hpp"
#include "models/formats/quantization/quantization.hpp"
#include "models/formats/quantization/quantization_schemes.hpp"
#include "models/formats/rope.hpp"
#include "models/formats/vision.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_parameters = 4'000'000'000'000;

void refuse_unsupported_settings(const Json& config, const Settings& settings) {
  // Each of these changes the tensors of a family that we otherwise know.
  for (const char* key :
       {"add_cross_attention", "is_encoder_decoder", "reorder_and_upcast_attn",
        "attention_chunk_size", "num_kv_shared_layers", "dual_chunk_attention_config",
        "pruned_heads", "kv_lora_rank", "q_lora_rank", "n_routed_experts", "index_topk"}) {
    const Json& value = member(config, key);
    if (!value.empty() && value != false && value != 0 && !settings.has_default(key))
      refuse_unsupported(key);
  }
  if (settings.trait("footprint_only") && !settings.trait("searched_blocks") &&
      !member(config, "block_configs").empty())
    refuse_unsupported("block_configs in this family");
  // Gemma 4's "vision" is for images alone.
  if (const Json& both_ways = member(config, "use_bidirectional_attention");
      both_ways == true || both_ways == "all")
    refuse_unsupported("use_bidirectional_attention");
  for (const char* key : {"num_kv_shared_layers", "hidden_size_per_layer_input"}) {
    if (settings.is_for_decoder() && settings.has_default(key) && settings.value(key) != 0)
      refuse_unsupported(key);
  }
  for (const char* key : {"num_experts", "num_local_experts"}) {
    if (settings.name("experts").empty() && !settings.has_default("enable_moe_block") &&
        member(config, key).is_number() && config[key] > 1) {
      refuse_unsupported(std::string(key) + " in this family");
    }
  }
  if (member(config, "is_causal") == false) refuse_unsupported("is_causal: false");
}

std::optional<Dtype> read_dtype(const Json& config) {
  const char* key = member(config, "dtype").is_null() ? "torch_dtype" : "dtype";
  const Json& value = member(config, key);
  if (value.is_null() || value == "auto") return std::nullopt;
  auto name = from_json_value<std::string>(value, key);
  if (name.starts_with("torch.")) name.erase(0, 6);
  if (name == "float32" || name == "float") return Dtype::fp32;
  if (name == "float16" || name == "half") return Dtype::fp16;
  if (name != "bfloat16") refuse_unsupported(fmt::format("{} {}", key, in_quotes(name)));
  return Dtype::bf16;
}

void note_assumptions(const Json& config, const Settings& settings, ModelSpec& model) {
  std::vector<std::string> absent;
  for (const char* key :
       {"hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size"}) {
    if (!settings.given(key) && !settings.value(key).is_null()) absent.emplace_back(key);
  }
  if (!absent.empty()) {
    model.notes.push_back(fmt::format("The config lacks {}; Transformers' defaults for {} apply.",
                                      joined(absent), model.architecture));
  }
  const Json& classes = member(config, "architectures");
  if (classes.is_array() && !classes.empty() && classes[0].is_string() &&
      !settings.trait("footprint_only")) {
    const std::string name = classes[0];
    std::string family = model.architecture.substr(0, model.architecture.rfind("_text"));
    if (family == "kimi_k2") family = "deepseek_v3";
    std::string plain_name = lower_case(name);
    std::erase(family, '_');
    std::erase(plain_name, '_');
    const auto is_class = [&](const char* suffix) { return plain_name == family + suffix; };
    if (!is_class("forcausallm") && !is_class("lmheadmodel") &&
        !is_class("forconditionalgeneration")) {
      model.notes.push_back(
          fmt::format("The config is for {}, and is profiled as Transformers' own {} that "
                      "generates text; whatever that class adds is left out.",
                      in_quotes(name), model.architecture));
    }
  }
}

/// A multimodal model's text model, with the settings that its outer config passes down.
Json text_config(const Json& config) {
  Json text = member(config, "text_config");
  // Qwen2.5-VL's first configs are flat.
  if (text.is_null()) text = config.contains("hidden_size") ? config : Json::object();
  if (!text.is_object()) throw InputError("text_config must be an object, not " + excerpt(text));
  for (const char* key : {"dtype", "torch_dtype", "tie_word_embeddings", "quantization_config"}) {
    if (!member(config, key).is_null()) text[key] = config[key];
  }
  return text;
}

std::string text_family(const std::string& type, const Json& text) {
  if (type != "mistral3") return type + "_text";
  const Json& own = member(text, "model_type");
  if (!own.is_null() && own != "mistral") refuse_unsupported("the text model " + excerpt(own));
  return "mistral";
}

/// Transformers saves the settings of Gemma 4's global layers with each of them.
Json with_global_settings(Json config) {
  const Json layers = member(config, "per_layer_config");
  const Json type = member(config, "model_type");
  for (const Json& layer : layers) {
    for (const auto& [key, value] : layer.items()) {
      const bool known =
          (type.is_null() || type == "gemma4_text" || type == "gemma4_unified_text") &&
          (key == "head_dim" || key == "num_key_value_heads");
      if (!known || layer != layers.front()) refuse_unsupported("per_layer_config");
      config[key == "head_dim" ? "global_head_dim" : "num_global_key_value_heads"] = value;
    }
  }
  return config;
}

/// What stands before a module's name in Transformers, which has changed for multimodal models.
std::vector<std::string> module_prefixes(const Settings& settings, const ModelSpec& model) {
  if (std::vector<std::string> own = settings.names("prefixes"); !own.empty()) return own;
  if (is_multimodal(model.architecture))
    return {"model.language_model.", "language_model.model.", "model."};
  return {model.architecture == "gpt2" ? "transformer." : "model."};
}

/// It has a model_type.
Json read_object(std::string_view text) {
  Json config = parse_json(text);
  if (!config.is_object()) throw InputError("it must be a JSON object, not " + excerpt(config));
  if (member(config, "model_type").is_null()) {
    throw InputError("model_type is missing; is this a Hugging Face config.json?");
  }
  from_json_value<std::string>(config["model_type"], "model_type");
  return config;
}

ModelSpec read_model(std::string_view text, ReadFor purpose) {
  const Json config = read_object(text);
  ModelSpec model{.architecture = config["model_type"]};
  check_model_type(model.architecture, purpose);
  const bool multimodal = is_multimodal(model.architecture);
  const Json decoder = with_global_settings(multimodal ? text_config(config) : config);
  const Settings settings(
      decoder, multimodal ? text_family(model.architecture, decoder) : model.architecture, purpose);
  refuse_unsupported_settings(config, settings);
  if (multimodal) {
    refuse_unsupported_settings(decoder, settings);
    if (purpose == ReadFor::decoder && model.architecture == "gemma4" &&
        !member(config, "audio_config").is_null())
      refuse_unsupported("an audio tower");
    model.vision_parameters =
        count_vision_parameters(config, settings.count("hidden_size", largest_hidden));
    if (model.vision_parameters > 0 && member(config, "vision_config").is_null())
      model.notes.emplace_back(
          "The config lacks vision_config; Transformers' default tower applies.");
    model.has_text_class = model.architecture.starts_with("qwen3_5");
  }
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers"}) {
    if (!member(decoder, key).is_number() || decoder[key] <= 0) continue;
    model.notes.emplace_back(
        "The layers for multi-token prediction are left out, unless a server speculates with "
        "them.");
  }
  model.checkpoint_dtype = read_dtype(decoder);
  note_assumptions(config, settings, model);

  const std::int64_t hidden = settings.count("hidden_size", largest_hidden);
  const auto table = [hidden](const std::string& name, std::int64_t rows) {
    return LinearSpec{.parts = {name}, .rows = rows, .columns = hidden, .quantizable = false};
  };
  model.max_context = settings.count("max_position_embeddings", largest_context);
  model.embedding =
      table(settings.name("embedding"), settings.count("vocab_size", largest_vocabulary));
  if (settings.trait("scaled_embedding")) model.embedding_scale = std::sqrt(hidden);
  if (settings.has_default("embedding_multiplier")) {
    model.embedding_scale = settings.number("embedding_multiplier");
    model.logit_divisor = settings.number("logits_scaling");
  }
  read_layers(settings, hidden, model);
  model.final_norm = Modules{.settings = settings}.norm(settings.name("final_norm"), hidden);
  if (!settings.flag("tie_word_embeddings")) model.head = table(head_module, model.vocabulary());
  if (model.head) model.head->bias = settings.trait("head_bias");
  model.logit_softcap = read_softcap(settings, "logit_softcap", "final_logit_softcapping");

  const Json& first = member(decoder, "bos_token_id");
  if (first.is_number_unsigned() && first < model.vocabulary()) model.first_token = first;

  if (const std::string name = settings.name("positions"); !name.empty()) {
    model.positions = table(name, model.max_context);
  } else if (!settings.trait("no_rope")) {
    Ropes ropes = read_ropes(settings, rope_head_dim(settings), model.max_context);
    model.ropes = std::move(ropes.specs);
    model.max_context = std::max(model.max_context, ropes.stretched_context);
  }
  if (const std::int64_t parameters = count_parameters(model); parameters > most_parameters) {
    throw InputError(fmt::format("it describes {} parameters, and the limit is {}", parameters,
                                 most_parameters));
  }
  if (const Json quantization = quantization_of(config); !quantization.is_null()) {
    apply_quantization(quantization, module_prefixes(settings, model), model);
  }
  return model;
}

}  // namespace

Json quantization_of(const Json& config) {
  const Json text = text_config(config);
  if (!member(config, "quantization").empty())
    refuse_unsupported("quantization, which is MLX's format");
  Json quantization = member(text, "quantization_config");
  // compressed-tensors' first name for it.
  if (quantization.is_null()) quantization = member(config, "compression_config");
  if (quantization.is_object() && config.contains("expert_dtype"))
    quantization["expert_dtype"] = config["expert_dtype"];
  return quantization;
}

ModelSpec parse_outline(std::string_view text) {
  const Json config = read_object(text);
  const Json decoder = member(config, "text_config").is_null() ? config : text_config(config);
  ModelSpec model{.architecture = config["model_type"], .checkpoint_dtype = read_dtype(decoder)};
  for (const char* key : {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length",
                          "model_max_length"}) {
    if (model.max_context == 0 && member(decoder, key).is_number_unsigned() && decoder[key] > 1)
      model.max_context = std::min(decoder[key].get<std::int64_t>(), largest_context);
  }
  if (model.max_context == 0) model.max_context = largest_context;
  for (const char* key : {"num_hidden_layers", "num_layers", "n_layer", "n_layers"}) {
    if (member(decoder, key).is_number_integer()) check_range(key, decoder[key], 1, most_layers);
  }
  if (const Json quantization = quantization_of(config); !quantization.is_null())
    model.stored = read_scheme(quantization, model.checkpoint_dtype).format;
  return model;
}

ModelSpec parse_config(std::string_view text) { return read_model(text, ReadFor::decoder); }

ModelSpec parse_footprint(std::string_view text) { return read_model(text, ReadFor::rules); }

}  // namespace memprof
