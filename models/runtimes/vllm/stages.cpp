#include "models/runtimes/vllm/stages.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "base/units.hpp"
#include "models/footprint/layout.hpp"

namespace memprof::vllm {
namespace {

using pooled::Drafter;

constexpr std::int64_t most_draft_tokens = 64;
constexpr std::int64_t usual_adapter_rank = 16;

/// SpeculativeConfig.__post_init__, which goes by the draft's name where no method is given.
Drafter drafter_of(std::string method, const std::string& model) {
  const std::string name = lower_case(model);
  if (method.empty()) {
    method = name == "ngram" || name == "[ngram]"       ? "ngram"
             : name.find("eagle3") != std::string::npos ? "eagle3"
             : name.find("eagle-") != std::string::npos ? "eagle"
                                                        : "draft_model";
  }
  if (method == "ngram" || method == "suffix") return Drafter::lookup;
  if (method.ends_with("mtp")) return Drafter::mtp;
  if (method == "eagle") return Drafter::eagle;
  if (method == "eagle3") return Drafter::eagle3;
  if (method == "draft_model") return Drafter::model;
  throw InputError(unmodelled("speculation by " + in_quotes(method)));
}

/// SpeculativeConfig's checks, and VllmConfig._limit_max_model_len_to_draft.
std::string why_draft_is_refused(Drafter drafter, const ModelSource& target,
                                 const std::optional<ModelSource>& draft,
                                 const Workload& workload) {
  if (workload.options.pp > 1 && !version_of(workload.options).has_runner_v2)
    return "in this version a draft takes no pipeline; use a later one";
  if (drafter != Drafter::model || !draft) return "";
  if (draft->spec.vocabulary() != target.spec.vocabulary()) {
    return fmt::format("the draft has {} tokens in its vocabulary, and the model {}",
                       draft->spec.vocabulary(), target.spec.vocabulary());
  }
  if (workload.context <= draft->spec.max_context) return "";
  return fmt::format("with this draft it takes contexts of up to {0}; set --max-model-len to {0}",
                     draft->spec.max_context);
}

/// get_pp_indices: the layers that are left over go to the stages before the last.
std::int64_t layers_of_stage(std::int64_t layers, std::int64_t stages, std::int64_t index) {
  const std::int64_t before_last = stages - 1 - index;
  return layers / stages + (before_last >= 1 && before_last <= layers % stages ? 1 : 0);
}

}  // namespace

Speculation speculation_of(const RunnerOptions& options) {
  const std::string text = setting_of(options, "speculative-config");
  if (text.empty()) return {};
  const Json config = parse_json(text);
  for (const auto& [key, value] : config.items()) {
    const bool is_known = key == "method" || key == "model" ? value.is_string()
                          : key == "num_speculative_tokens"
                              ? value.is_number_integer()
                              : key.starts_with("prompt_lookup") || key.starts_with("suffix_") ||
                                    key == "max_model_len" ||
                                    (key == "draft_tensor_parallel_size" && value == options.tp);
    if (!is_known) throw InputError(unmodelled("--speculative-config with " + in_quotes(key)));
  }
  Speculation speculation{.tokens = config.value("num_speculative_tokens", std::int64_t{0}),
                          .model = config.value("model", ""),
                          .is_inferred = !config.contains("method")};
  speculation.drafter = drafter_of(config.value("method", ""), speculation.model);
  if (speculation.drafter == Drafter::lookup || speculation.drafter == Drafter::mtp)
    speculation.model.clear();
  if (speculation.drafter == Drafter::mtp && !config.contains("num_speculative_tokens"))
    speculation.tokens = 1;
  check_range("num_speculative_tokens", speculation.tokens, 1, most_draft_tokens);
  return speculation;
}

std::pair<std::int64_t, std::int64_t> adapter_slots(const RunnerOptions& options) {
  if (setting_of(options, "enable-lora") != "true") return {};
  return {counted_setting(options, "max-loras").value_or(1),
          counted_setting(options, "max-lora-rank").value_or(usual_adapter_rank)};
}

Pipeline load_pipeline(const ModelSource& model, const std::optional<ModelSource>& draft,
                       const Workload& workload, const Gpu& gpu) {
  const RunnerOptions& options = workload.options;
  Speculation speculation = speculation_of(options);
  // _resolve_checkpoint_config_class.
  if (speculation.is_inferred && draft && parse_json(draft->config).contains("draft_vocab_size"))
    speculation.drafter = Drafter::eagle3;
  Pipeline pipeline{.whole = load_shard(model.spec, workload, gpu),
                    .tower = tower_of(model, options),
                    .draft_tokens = speculation.tokens};
  Shard& whole = pipeline.whole;
  // Its tower is split as its layers are, and is not built for text alone.
  whole.share.vision_parameters =
      takes_text_alone(model.spec, options) ? 0 : whole.share.vision_parameters / options.tp;
  Shard guesser{.share = pooled::draft_share(speculation.drafter, model, draft, options)};
  // build_target_embed_for_drafter: the last stage has no embedding to share.
  if (options.pp > 1 && whole.share.head && !guesser.share.layers.empty() &&
      speculation.drafter != Drafter::model)
    guesser.share.embedding.rows = whole.share.vocabulary();
  if (whole.refusal.empty() && !guesser.share.layers.empty())
    whole.refusal = why_draft_is_refused(speculation.drafter, model, draft, workload);
  guesser.dtype = guesser.share.stored ? Dtype::stored : whole.floats();
  const auto add_draft = [&](Shard& shard) {
    if (guesser.share.layers.empty()) return;
    shard.weights_bytes += weights_bytes_of(guesser, workload, gpu);
    std::ranges::copy(guesser.share.layers, std::back_inserter(shard.share.layers));
  };
  add_draft(pipeline.cached = whole);
  pipeline.cached.draft_tokens = speculation.tokens;
  pipeline.timed = with_experts_sliced(whole.share);
  pipeline.draft = with_experts_sliced(guesser.share);

  const auto [slots, rank] = adapter_slots(options);
  for (std::int64_t index = 0, first = 0; index < options.pp; ++index) {
    const std::int64_t end =
        first + layers_of_stage(std::ssize(whole.share.layers), options.pp, index);
    Stage& stage = pipeline.stages.emplace_back(
        Stage{.loaded = {.share = stage_of(whole.share, first, end), .dtype = whole.dtype},
              .is_first = index == 0,
              .is_last = index == options.pp - 1});
    stage.loaded.weights_bytes =
        weights_bytes_of(stage.loaded, workload, gpu) +
        slots * pooled::adapter_elements(stage.loaded.share, rank) * whole.float_bytes();
    if (stage.is_last) add_draft(stage.loaded);
    stage.draft_layers = std::ssize(stage.loaded.share.layers) - (end - first);
    first = end;
  }
  return pipeline;
}

}  // namespace memprof::vllm
