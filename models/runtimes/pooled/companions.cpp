#include "models/runtimes/pooled/companions.hpp"

#include <nlohmann/json.hpp>

#include "base/units.hpp"
#include "models/footprint/layout.hpp"

namespace memprof::pooled {
namespace {

/// EAGLE-3 joins the states of so many of the target's layers.
constexpr std::int64_t eagle3_states = 3;

LinearSpec projection(std::int64_t hidden, std::int64_t inputs) {
  return {.parts = {"fc"}, .rows = hidden, .columns = inputs, .quantizable = false};
}

/// With several such layers, the engines differ in how many they build.
bool has_one_prediction_layer(const Json& config) {
  const Json& text = config.contains("text_config") ? config["text_config"] : config;
  return std::ranges::any_of(
      std::array{"num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"},
      [&](const char* key) { return member(text, key).is_number() && text[key] == 1; });
}

ModelSpec prediction_layer(const ModelSource& target) {
  if (!has_one_prediction_layer(parse_json(target.config))) {
    throw InputError(
        "the command speculates by MTP, and the rules know that only for a config with one layer "
        "for it; add --engine installed");
  }
  ModelSpec draft = target.spec;
  const auto last = std::ranges::find_if(
      draft.layers.rbegin(), draft.layers.rend(),
      [](const LayerSpec& layer) { return scoring_of(layer.mixer) != nullptr; });
  draft.layers = {last != draft.layers.rend() ? *last : draft.layers.back()};
  // ModelOpt and llm-compressor leave it as it was trained.
  if (draft.stored && draft.stored->method != "fp8") {
    LayerSpec& layer = draft.layers[0];
    for (LinearSpec* linear : dense_linears_of(layer)) linear->storage.reset();
    if (layer.experts) {
      for (LinearSpec* linear : linears_of(layer.experts->stacked)) linear->storage.reset();
    }
  }
  draft.vision_parameters = 0;
  draft.ropes.clear();
  return draft;
}

}  // namespace

ModelSpec draft_share(Drafter drafter, const ModelSource& target,
                      const std::optional<ModelSource>& draft, const RunnerOptions& layout) {
  if (drafter == Drafter::none || drafter == Drafter::lookup) return {};
  if (drafter != Drafter::mtp && (!draft || draft->spec.layers.empty()))
    throw InputError(draft ? "the rules do not know the draft model; add --engine installed"
                           : "the command's way to speculate needs a draft model, and names none");
  ModelSpec spec = drafter != Drafter::mtp && draft ? draft->spec : prediction_layer(target);
  const Dtype dtype = own_dtype(spec);
  spec = shard(std::move(spec), dtype, layout);
  if (drafter == Drafter::model) return spec;
  const std::int64_t hidden = spec.hidden();
  spec.positions = projection(hidden, 2 * hidden);
  spec.head.reset();
  if (drafter == Drafter::eagle3 && draft) {
    const Json own_tokens = member(parse_json(draft->config), "draft_vocab_size");
    spec.positions = projection(hidden, eagle3_states * target.spec.hidden());
    spec.head = spec.embedding;
    if (own_tokens.is_number_unsigned() && own_tokens < draft->spec.vocabulary())
      spec.head->rows = divide_up(own_tokens.get<std::int64_t>(), layout.tp);
    // Its first layer reads the token's embedding beside the state.
    if (auto* attention = std::get_if<AttentionSpec>(&spec.layers[0].mixer)) {
      for (LinearSpec& linear : attention->projections) linear.columns *= 2;
    }
  }
  spec.embedding.rows = 0;
  return spec;
}

std::int64_t adapter_elements(const ModelSpec& share, std::int64_t rank) {
  std::int64_t sides = 0;
  for (const LinearSpec* linear : linears_of(share)) {
    if (linear->quantizable) sides += linear->rows + std::ssize(linear->parts) * linear->columns;
  }
  return rank * sides;
}

}  // namespace memprof::pooled
