#include "models/formats/vision.hpp"

#include <cmath>

#include "models/formats/settings.hpp"

namespace memprof {
namespace {

/// A vision_config. Each default is that of Transformers' class.
struct Tower {
  const Json& config;
  std::int64_t text_hidden;
  std::string section = "vision_config";

  const Json& operator[](const char* key) const { return member(member(config, section), key); }
  std::int64_t get(const char* key, std::int64_t absent, std::int64_t limit = 1 << 15) const {
    return (*this)[key].is_null() ? absent : read_count((*this)[key], section + "." + key, limit);
  }
  /// For a key that stands beside the section.
  std::int64_t outer(const char* key, std::int64_t absent) const {
    return member(config, key).is_null() ? absent : read_count(config[key], key, 1 << 15);
  }
  Tower audio() const {
    return {.config = config, .text_hidden = text_hidden, .section = "audio_config"};
  }
  bool exists() const { return !member(config, section).is_null(); }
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
  if (!t.exists()) return 0;
  const std::int64_t h = t.get("hidden_size", 768);
  const std::int64_t head = t.get("head_dim", 64, 1024);
  const std::int64_t heads =
      t.get("num_attention_heads", 12, 1024) + t.get("num_key_value_heads", 12, 1024);
  const std::int64_t layer =
      2 * heads * head * h + 2 * head + 3 * h * t.get("intermediate_size", 3072) + 4 * h;
  return (2 * t.get("position_embedding_size", 10240) + t.patch(16) + t.text_hidden) * h +
         t.get("num_hidden_layers", 16) * layer;
}

/// A conformer: two MLPs of four times the width, attention with five matrices, and a gated
/// convolution with three. Its first two convolutions, which are small, are left out.
std::int64_t gemma4_audio(const Tower& t) {
  if (!t.exists()) return 0;
  const std::int64_t h = t.get("hidden_size", 1024);
  const std::int64_t out = t.get("output_proj_dims", 1536);
  const std::int64_t layer = (16 + 5 + 3) * h * h + (t.get("conv_kernel_size", 5) + 9) * h;
  return h * h + t.get("num_hidden_layers", 12) * layer + biased(h, out) + out * t.text_hidden;
}

/// It has no layers: patches and sound are only projected.
std::int64_t gemma4_unified(const Tower& t) {
  const std::int64_t h = t.get("mm_embed_dim", 3840);
  const std::int64_t pooled = t.get("pooling_kernel_size", 3, 16);
  const std::int64_t patch = t.patch(16) * pooled * pooled;
  const std::int64_t images =
      2 * patch + biased(patch, h) + (2 * t.get("mm_posemb_size", 1120) + 4 + t.text_hidden) * h;
  return (t.exists() ? images : 0) +
         (t.audio().exists() ? t.audio().get("audio_embed_dim", 640) * t.text_hidden : 0);
}

std::int64_t llama4(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 768);
  const std::int64_t width = t.get("intermediate_size", 5632);
  const std::int64_t side = t.get("image_size", 448) / t.get("patch_size", 14);
  const std::int64_t adapter =
      (width + t.get("projector_output_dim", 4096)) * t.get("projector_input_dim", 4096);
  return (t.patch(14) + side * side + 6) * h +
         t.get("num_hidden_layers", 34) * vit_layer(h, width) + adapter +
         t.get("vision_output_dim", 7680) * t.text_hidden;
}

/// MoonViT, whose projector merges patches two by two. Kimi K3's lacks the biases counted here.
std::int64_t kimi(const Tower& t) {
  const std::int64_t h = t.get("vt_hidden_size", 1152);
  const std::int64_t wider_heads = 4 * h * (t.get("qkv_hidden_size", h) - h);
  const std::int64_t layer = vit_layer(h, t.get("vt_intermediate_size", 4304)) + wider_heads;
  const std::int64_t positions = t.get("init_pos_emb_height", 64) * t.get("init_pos_emb_width", 64);
  return biased(t.patch(14), h) + (positions + 4) * h + t.get("vt_num_hidden_layers", 27) * layer +
         biased(4 * h, 4 * h + t.text_hidden);
}

/// Each patch is projected, and then they are merged two by two.
std::int64_t minimax(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 1280);
  const std::int64_t middle = t.outer("projector_hidden_size", t.text_hidden);
  return (t.patch(14) * t.get("temporal_patch_size", 2, 16) + 2) * h +
         t.get("num_hidden_layers", 32) * vit_layer(h, t.get("intermediate_size", 5120)) +
         biased(h, middle) + biased(4 * t.text_hidden, middle) + 2 * biased(middle, t.text_hidden);
}

std::int64_t muse(const Tower& t) {
  const std::int64_t h = t.get("hidden_size", 1536);
  const std::int64_t middle = t.outer("projector_hidden_size", 4096);
  const std::int64_t positions = t.get("pos_emb_height", 32) * t.get("pos_emb_width", 32);
  return (t.patch(14) * t.get("patch_temporal", 2, 16) + positions + 4) * h +
         t.get("num_hidden_layers", 50) * vit_layer(h, t.get("intermediate_size", 8960)) +
         (t.outer("out_hidden_size", 4 * h) + middle + t.text_hidden) * middle;
}

/// Two convolutions of three by three follow its layers, and each doubles the width.
std::int64_t step(const Tower& t) {
  constexpr double usual_ratio = 8960.0 / 1536;
  constexpr double largest_ratio = 64;
  const std::int64_t h = t.get("width", t.get("hidden_size", 1536));
  const double ratio = t["mlp_ratio"].is_null()
                           ? usual_ratio
                           : read_positive(t["mlp_ratio"], "vision_config.mlp_ratio");
  const std::int64_t layer =
      vit_layer(h, std::llround(std::min(ratio, largest_ratio) * static_cast<double>(h))) + 2 * h;
  const std::int64_t side = t.get("image_size", 728) / t.get("patch_size", 14);
  return (t.patch(14) + side * side + 2) * h +
         t.get("layers", t.get("num_hidden_layers", 47)) * layer + biased(9 * h, 2 * h) +
         biased(9 * 2 * h, 4 * h) + 4 * h * t.text_hidden;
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
  if (type == "gemma4") return gemma4(tower) + gemma4_audio(tower.audio());
  if (type == "gemma4_unified") return gemma4_unified(tower);
  if (type == "llama4") return llama4(tower);
  if (type == "kimi_k25" || type == "kimi_k3") return kimi(tower);
  if (type == "minimax_m3_vl") return minimax(tower);
  if (type == "muse_glimmer") return muse(tower);
  if (type == "step3p7") return step(tower);
  if (type == "mistral3") return pixtral(tower);
  return type == "qwen2_5_vl" ? qwen2_5(tower) : qwen3(tower);
}

}  // namespace memprof
