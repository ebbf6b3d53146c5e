#include "models/formats/vision.hpp"

#include "models/formats/settings.hpp"

namespace memprof {
namespace {

/// A vision_config. Each default is that of Transformers' class.
struct Tower {
  const Json& config;
  std::int64_t text_hidden;

  const Json& operator[](const char* key) const {
    return member(member(config, "vision_config"), key);
  }
  std::int64_t get(const char* key, std::int64_t absent, std::int64_t limit = 1 << 15) const {
    return (*this)[key].is_null()
               ? absent
               : read_count((*this)[key], std::string("vision_config.") + key, limit);
  }
  /// The values in one patch of an image.
  std::int64_t patch(std::int64_t side) const {
    side = get("patch_size", side, 256);
    return 3 * side * side;
  }
};

std::int64_t biased(std::int64_t inputs, std::int64_t outputs) { return (inputs + 1) * outputs; }

/// Attention and a plain MLP with biases, and two layer norms.
std::int64_t vit_layer(std::int64_t h, std::int64_t width) {
  return 4 * biased(h, h) + biased(h, width) + biased(width, h) + 4 * h;
}

std::int64_t siglip(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 768);
  const std::int64_t layer = vit_layer(h, t.get("intermediate_size", 3072));
  const std::int64_t side = t.get("image_size", 224) / t.get("patch_size", 16);
  // It pools with a learned query, and has one norm fewer than a layer.
  const std::int64_t head = t["vision_use_head"] == false ? 0 : layer - h;
  const std::int64_t projector = h * t.text_hidden + h;
  return biased(t.patch(16), h) + side * side * h + t.get("num_hidden_layers", 12) * layer + 2 * h +
         head + projector;
}

std::int64_t gemma4(const Tower& t) {
  if (!member(t.config, "audio_config").is_null()) refuse_unsupported("an audio tower");
  if (member(t.config, "vision_config").is_null()) return 0;
  const std::int64_t h = t.get("hidden_size", 768);
  const std::int64_t head = t.get("head_dim", 64, 1024);
  const std::int64_t heads =
      t.get("num_attention_heads", 12, 1024) + t.get("num_key_value_heads", 12, 1024);
  const std::int64_t layer =
      2 * heads * head * h + 2 * head + 3 * h * t.get("intermediate_size", 3072) + 4 * h;
  return (2 * t.get("position_embedding_size", 10240) + t.patch(16) + t.text_hidden) * h +
         t.get("num_hidden_layers", 16) * layer;
}

std::int64_t pixtral(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 1024);
  const std::int64_t layer = 4 * h * h + 3 * h * t.get("intermediate_size", 4096) + 2 * h;
  const Json& merge = member(t.config, "spatial_merge_size");
  const std::int64_t side = merge.is_null() ? 2 : read_count(merge, "spatial_merge_size", 16);
  const std::int64_t biases = member(t.config, "multimodal_projector_bias") == true ? 2 : 0;
  const std::int64_t projector =
      h + side * side * h * h + (h + t.text_hidden + biases) * t.text_hidden;
  return (t.patch(16) + 1) * h + t.get("num_hidden_layers", 24) * layer + projector;
}

/// Qwen's, without its norm. Returns its input's width too.
std::pair<std::int64_t, std::int64_t> merger(const Tower& t, std::int64_t h) {
  const std::int64_t side = t.get("spatial_merge_size", 2, 16);
  const std::int64_t merged = side * side * h;
  return {biased(merged, merged) + biased(merged, t.get("out_hidden_size", 3584)), merged};
}

std::int64_t qwen2_5(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 3584);
  const std::int64_t width = t.get("intermediate_size", 3420);
  const std::int64_t layer = 4 * biased(h, h) + 2 * biased(h, width) + biased(width, h) + 2 * h;
  return t.patch(14) * t.get("temporal_patch_size", 2, 16) * h + t.get("depth", 32) * layer + h +
         merger(t, h).first;
}

std::int64_t qwen3(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 1152);
  const auto [merging, merged] = merger(t, h);
  const Json& taps = t["deepstack_visual_indexes"];
  std::int64_t further_mergers = taps.is_array() ? std::ssize(taps) : 3;
  if (t.config["model_type"].get<std::string>().starts_with("qwen3_5")) further_mergers = 0;
  return biased(t.patch(16) * t.get("temporal_patch_size", 2, 16), h) +
         t.get("num_position_embeddings", 2304) * h +
         t.get("depth", 27) * vit_layer(h, t.get("intermediate_size", 4304)) + merging + 2 * h +
         further_mergers * (merging + 2 * merged);
}

}  // namespace

std::int64_t count_vision_parameters(const Json& config, std::int64_t text_hidden) {
  const Tower tower{.config = config, .text_hidden = text_hidden};
  const Json& type = config["model_type"];
  if (type == "gemma3") return siglip(tower);
  if (type == "gemma4") return gemma4(tower);
  if (type == "mistral3") return pixtral(tower);
  return type == "qwen2_5_vl" ? qwen2_5(tower) : qwen3(tower);
}

}  // namespace memprof
