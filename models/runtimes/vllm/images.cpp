#include "models/runtimes/vllm/images.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::vllm {
namespace {

/// What a family's processor makes of its largest item. The config does not say.
struct Item {
  std::string_view family;
  std::int64_t tokens;
  std::int64_t patches_a_token;
  /// The MLP's inner tensors that are live at once.
  std::int64_t inner_tensors = 2;
  bool takes_video = true;
};
/// By the start of the model_type. The last stands for any other.
constexpr auto items = std::to_array<Item>({{"qwen3", 16384, 4},
                                            {"qwen2", 16384, 4, 3},
                                            {"gemma3", 256, 16, 2, false},
                                            {"gemma4", 2496, 9, 3},
                                            {"mistral3", 3025, 4, 3, false},
                                            {"llama4", 2448, 4, 2, false},
                                            {"", 8192, 4}});
/// A block's input, its norm's and its result.
constexpr std::int64_t stream_tensors = 3;
constexpr std::int64_t colours = 3;
/// SigLIP's so400m, which most towers are.
constexpr std::int64_t usual_hidden = 1152;
constexpr std::int64_t usual_inner = 4304;
constexpr std::int64_t usual_patch = 16;
constexpr std::int64_t usual_taps = 3;
constexpr std::int64_t largest_size = 1 << 16;

const Item& item_of(const ModelSpec& model) {
  return *std::ranges::find_if(
      items, [&](const Item& one) { return model.architecture.starts_with(one.family); });
}

Json object_in(const RunnerOptions& options, const char* key) {
  const std::string text = setting_of(options, key);
  return text.empty() ? Json::object() : parse_json(text);
}

std::int64_t size_in(const Json& tower, const char* key, std::int64_t otherwise) {
  const Json& value = member(tower, key);
  return value.is_number_unsigned() && value <= largest_size ? value.get<std::int64_t>()
                                                             : otherwise;
}

}  // namespace

bool takes_text_alone(const ModelSpec& model, const RunnerOptions& options) {
  const bool takes_video = item_of(model).takes_video;
  const Json limits = object_in(options, "limit-mm-per-prompt");
  if (!std::ranges::all_of(limits, &Json::is_number_unsigned))
    throw InputError(unmodelled("--limit-mm-per-prompt with more than counts"));
  return setting_of(options, "language-model-only") == "true" ||
         (member(limits, "image") == 0 && (!takes_video || member(limits, "video") == 0));
}

Tower tower_of(const ModelSource& model, const RunnerOptions& options) {
  if (model.spec.vision_parameters == 0 || takes_text_alone(model.spec, options)) return {};
  const Json tower = member(parse_json(model.config), "vision_config");
  const Item& item = item_of(model.spec);
  // Qwen3-VL also passes on the results of some earlier blocks.
  const Json& taps = member(tower, "deepstack_visual_indexes");
  const bool has_taps = model.spec.architecture.starts_with("qwen3_vl");
  const std::int64_t earlier = model.spec.hidden() * (!has_taps         ? 0
                                                      : taps.is_array() ? std::ssize(taps)
                                                                        : usual_taps);
  const std::int64_t side = size_in(tower, "patch_size", usual_patch);
  const std::int64_t pixels = colours * side * side * size_in(tower, "temporal_patch_size", 1);
  const std::int64_t stream = stream_tensors * size_in(tower, "hidden_size", usual_hidden);
  return {.item_tokens = item.tokens,
          .whole_width = item.patches_a_token * (pixels + stream) + earlier,
          .inner_width = item.patches_a_token * item.inner_tensors *
                         size_in(tower, "intermediate_size", usual_inner),
          .result_width = model.spec.hidden() + earlier,
          .is_checked = &item == items.data()};
}

// As GPUModelRunner.profile_run, with MultiModalBudget.
ImageTrial image_trial(const Tower& tower, const RunnerOptions& options) {
  const std::int64_t step = options.prefill_chunk.value_or(0);
  ImageTrial trial{.kept = step * tower.result_width};
  if (tower.item_tokens == 0 || setting_of(options, "skip-mm-profiling") == "true") return trial;
  const std::int64_t budget = std::max(step, tower.item_tokens);
  trial.peak = budget / tower.item_tokens * tower.item_tokens *
               (tower.whole_width + tower.inner_width / options.tp);
  trial.cached = budget * tower.result_width;
  return trial;
}

}  // namespace memprof::vllm
