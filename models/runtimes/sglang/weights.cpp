#include "models/runtimes/sglang/weights.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "models/footprint/layout.hpp"
#include "models/runtimes/vllm/weights.hpp"

namespace memprof::sglang {
namespace {

using pooled::Drafter;

constexpr std::int64_t usual_adapter_slots = 8;
/// Their towers are split as attention is, unless --mm-enable-dp-encoder.
constexpr const char* split_towers = "qwen gemma3 kimi";

/// PyTorch's kLargeBuffer, which the smaller tensors share.
constexpr std::int64_t segment_bytes = 20 * mib;
/// The share of a layer that repacking strands: once, and for each layer. Fitted to starts above
/// the virtual GPU of gpt-oss-20b with 2, 4 and 24 layers, and of Qwen3 in FP8 with 4 and 12.
constexpr double stranded_at_first = 0.35;
constexpr double stranded_by_swizzling = 0.235;
constexpr double stranded_by_quantising = 0.07;
/// MXFP4's experts are padded for Triton's kernels, and further from Hopper on. So many weights
/// share a scale.
constexpr std::int64_t triton_tile = 64;
constexpr std::int64_t mxfp4_tile = 128;
constexpr std::int64_t hopper_row_tile = 256;
constexpr std::int64_t mxfp4_block = 32;

/// Without the kernels that _gpt_oss_overrides picks, the experts are unpacked to BF16.
bool widens_mxfp4(const RunnerOptions& options, const Gpu& gpu) {
  return gpu.compute_capability < vllm::blackwell &&
         (options.ep || options.settings.contains("quantization"));
}

/// SGLang's layers and formats descend from vLLM's, and hold what those do on a card for which vLLM
/// has no kernels of its own.
class Scales {
 public:
  Scales(const Workload& workload, const Gpu& gpu)
      : workload_(workload),
        gpu_(gpu),
        capability_(gpu.compute_capability),
        widens_mxfp4_(widens_mxfp4(workload.options, gpu)) {
    const RunnerOptions& given = workload.options;
    RunnerOptions& options = workload_.options = {
        .runtime = Runtime::vllm, .tp = given.tp, .dp = joined_replicas(given), .ep = given.ep};
    // maybe_downgrade_dtype_for_legacy_gpu.
    options.settings["dtype"] =
        gpu.compute_capability < vllm::ampere ? "fp16" : setting_of(given, "dtype");
    gpu_.compute_capability = vllm::ampere;
  }

  const RunnerOptions& layout() const { return workload_.options; }
  vllm::Shard shard(const ModelSpec& model) const {
    return vllm::load_shard(model, workload_, gpu_);
  }

  std::int64_t bytes(vllm::Shard part) const {
    std::int64_t own = 0;
    // RotaryEmbedding keeps its table in FP32.
    for (const RopeSpec& rope : std::exchange(part.share.ropes, {}))
      own += rope.positions * 2 * std::ssize(rope.frequencies) * float_bytes_of(Dtype::fp32);
    // post_load_weights copies the expansion as w_kc and w_vc. vLLM does so for a quantised one.
    for (const LayerSpec& layer : part.share.layers) {
      const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
      if (latent != nullptr && (part.dtype != Dtype::stored || !latent->expansion.storage))
        own += latent->expansion.rows * latent->expansion.columns * part.float_bytes();
    }
    for (LayerSpec& layer : part.share.layers) {
      if (!layer.experts || !part.is_mxfp4(*layer.experts)) continue;
      own += mxfp4_bytes(*layer.experts);
      layer.experts.reset();
    }
    return own + vllm::weights_bytes_of(part, workload_, gpu_);
  }

  /// Matrices that are repacked as they load land in the segments that earlier ones have left.
  std::int64_t stranded_bytes(const vllm::Shard& whole, std::int64_t stages) const {
    double largest = 0;
    double each = 0;
    for (const LayerSpec& layer : whole.share.layers) {
      const bool is_swizzled =
          layer.experts && whole.is_mxfp4(*layer.experts) && capability_ >= vllm::hopper;
      // ModelOptNvFp4FusedMoEMethod.process_weights_after_loading shuffles them for TRT-LLM.
      const bool is_shuffled =
          layer.experts && capability_ >= vllm::blackwell && whole.dtype == Dtype::stored &&
          layer.experts->stacked.output.storage.value_or(Storage{}).layout == Layout::nvfp4;
      const bool is_quantised = workload_.dtype == Dtype::fp8;
      if (!is_swizzled && !is_shuffled && !is_quantised) continue;
      const double repacked =
          is_swizzled
              ? real(mxfp4_bytes(*layer.experts))
              : weight_bytes({.stored = whole.share.stored, .layers = {layer}}, whole.dtype);
      largest = std::max(largest, repacked);
      each += repacked * (is_swizzled    ? stranded_by_swizzling
                          : is_quantised ? stranded_by_quantising
                                         : 0);
    }
    return segment_bytes + std::llround(stranded_at_first * largest + each / real(stages));
  }

 private:
  // Mxfp4MoEMethod, with the kernels that _gpt_oss_overrides gives it.
  std::int64_t mxfp4_bytes(const ExpertsSpec& experts) const {
    const std::int64_t hidden = experts.router.columns;
    const std::int64_t width = round_up(experts.stacked.output.columns, triton_tile);
    const std::int64_t tile = capability_ < vllm::hopper ? 1 : mxfp4_tile;
    const auto matrix = [&](std::int64_t rows, std::int64_t columns) {
      if (widens_mxfp4_) return rows * columns * float_bytes_of(Dtype::bf16);
      const std::int64_t elements =
          round_up(rows, capability_ == vllm::hopper ? hopper_row_tile : tile) *
          round_up(columns, tile);
      // On Hopper it keeps the scales as they were loaded, too.
      return elements / 2 +
             (elements + (capability_ == vllm::hopper ? rows * columns : 0)) / mxfp4_block;
    };
    const std::int64_t floats = 2 * width + 2 * hidden;
    return experts.count * (matrix(2 * width, hidden) + matrix(hidden, width) +
                            floats * float_bytes_of(Dtype::fp32));
  }

  Workload workload_;
  Gpu gpu_;
  std::int64_t capability_;
  bool widens_mxfp4_;
};

/// Under DP attention, the MLPs and the head are still split over all of --tp-size.
void split_over_replicas(ModelSpec& share, const RunnerOptions& options) {
  const std::int64_t replicas = joined_replicas(options);
  const bool has_whole_mlps = options.settings.contains("moe-dense-tp-size");
  for (LayerSpec& layer : share.layers) {
    if (!layer.mlp) continue;
    auto& mlp = *layer.mlp;
    const std::int64_t whole = mlp.output.columns;
    const std::int64_t width =
        has_whole_mlps && !layer.experts ? whole * options.tp : divide_up(whole, replicas);
    for (LinearSpec& input : mlp.inputs) input.rows = input.rows / whole * width;
    mlp.output.columns = width;
  }
  if (share.head && !is_set(options, "enable-dp-lm-head"))
    share.head->rows = divide_up(share.head->rows, replicas);
}

void place_tower(ModelSpec& share, const RunnerOptions& options) {
  if (is_among(share, "llama4") && !is_set(options, "enable-multimodal"))
    share.vision_parameters = 0;
  if (is_among(share, split_towers) && !is_set(options, "mm-enable-dp-encoder"))
    share.vision_parameters /= options.tp;
}

// LoRAMemoryPool.init_buffers, after get_normalized_target_modules.
std::int64_t slot_elements(const ModelSpec& whole, const ModelSpec& stage,
                           const RunnerOptions& options) {
  const Words named = split_at(setting_of(options, "lora-target-modules"), ' ');
  const auto names = [&](const std::string& module) {
    return std::ranges::count(named, "all") + std::ranges::count(named, module) > 0;
  };
  const auto is_target = [&](const std::string& part) {
    const std::string module = part.substr(part.rfind('.') + 1);
    for (const Words& fused :
         {Words{"q_proj", "k_proj", "v_proj", "qkv_proj"},
          Words{"gate_proj", "up_proj", "gate_up_proj", "w1", "w3"}, Words{"down_proj", "w2"}}) {
      if (std::ranges::count(fused, module) > 0) return std::ranges::any_of(fused, names);
    }
    return names(module);
  };
  // Each stage has buffers for every layer.
  ModelSpec adapted = whole;
  for (LayerSpec& layer : adapted.layers) {
    std::vector<LinearSpec*> linears = dense_linears_of(layer);
    if (layer.experts)
      std::ranges::copy(linears_of(layer.experts->stacked), std::back_inserter(linears));
    for (LinearSpec* linear : linears)
      linear->quantizable = linear->quantizable && is_target(linear->parts.at(0));
  }
  const std::int64_t rank = counted_setting(options, "max-lora-rank").value_or(0);
  std::int64_t tables = 0;
  std::int64_t sides = 0;
  for (const auto& [module, rows] : {std::pair("embed_tokens", whole.vocabulary() * options.tp),
                                     {"lm_head", whole.vocabulary()}}) {
    tables += names(module) ? 1 : 0;
    sides += names(module) ? rows + stage.hidden() : 0;
  }
  // Each table's buffers are made for both.
  return pooled::adapter_elements(adapted, rank) + tables * sides * rank;
}

/// Whether that draft is the model again, or an export of its layer for multi-token prediction.
bool is_own_layer(const ModelSpec& model, const ModelSpec& draft) {
  return draft.architecture == model.architecture &&
         (has_experts(model) || has_mixer<LinearAttentionSpec>(model));
}

/// get_pp_indices: the layers that are left over go to the last stages.
std::int64_t layers_of_stage(std::int64_t layers, std::int64_t stages, std::int64_t index) {
  return layers / stages + (index >= stages - layers % stages ? 1 : 0);
}

}  // namespace

Loaded load(const ModelSource& model, const std::optional<ModelSource>& draft,
            const Workload& workload, const Gpu& gpu) {
  const RunnerOptions& options = workload.options;
  const Scales scales(workload, gpu);
  vllm::Shard whole = scales.shard(model.spec);
  split_over_replicas(whole.share, options);
  place_tower(whole.share, options);
  Loaded loaded{.whole = whole.share,
                .timed = with_experts_sliced(whole.share),
                .dtype = whole.dtype,
                .floats = whole.floats(),
                .vocabulary = model.spec.vocabulary()};

  const std::int64_t slots =
      has_adapters(options)
          ? counted_setting(options, "max-loras-per-batch").value_or(usual_adapter_slots)
          : 0;
  for (std::int64_t index = 0, first = 0; index < options.pp; ++index) {
    const std::int64_t end =
        first + layers_of_stage(std::ssize(whole.share.layers), options.pp, index);
    Stage& stage = loaded.stages.emplace_back(
        Stage{.share = stage_of(whole.share, first, end), .is_last = index == options.pp - 1});
    stage.weights_bytes = scales.bytes({.share = stage.share, .dtype = whole.dtype});
    if (slots > 0)
      stage.weights_bytes +=
          slots * slot_elements(whole.share, stage.share, options) * whole.float_bytes();
    // Fp8LinearMethod.create_weights makes every layer in 16 bits first.
    if (workload.dtype == Dtype::fp8)
      loaded.unquantised_bytes = std::max(
          loaded.unquantised_bytes, scales.bytes({.share = stage.share, .dtype = loaded.floats}));
    first = end;
  }
  loaded.stranded_bytes = scales.stranded_bytes(whole, options.pp);

  Drafter drafter = speculation_of(model.spec, options).drafter;
  // _resolve_eagle_aux_hidden_state, which does not know Qwen3.5's name for its layer.
  const Json config = parse_json(model.config);
  loaded.budgets_draft = draft || config.contains("num_nextn_predict_layers") ||
                         member(config, "text_config").contains("num_nextn_predict_layers");
  if (drafter == Drafter::eagle && draft && is_own_layer(model.spec, draft->spec))
    drafter = Drafter::mtp;
  loaded.draft = pooled::draft_share(drafter, model, draft, scales.layout());
  if (loaded.draft.layers.empty()) return loaded;
  // get_rope gives it the model's table, if they are alike.
  std::erase_if(loaded.draft.ropes, [&](const RopeSpec& rope) {
    return std::ranges::any_of(whole.share.ropes, [&](const RopeSpec& own) {
      return own.positions == rope.positions && own.frequencies == rope.frequencies;
    });
  });
  // --quantization is the draft's too.
  if (!loaded.draft.stored && !model.spec.stored && whole.share.stored) {
    loaded.draft.stored = whole.share.stored;
    store_layers_as(loaded.draft, {.layout = Layout::fp8});
  }
  loaded.draft_bytes = scales.bytes(
      {.share = loaded.draft, .dtype = loaded.draft.stored ? Dtype::stored : loaded.floats});
  // EagleDraftWorker.alloc_memory_pool calls init_lm_head.
  const std::int64_t tables = drafter == Drafter::model                ? 0
                              : loaded.draft.head || !whole.share.head ? 1
                                                                       : 2;
  loaded.lent_bytes =
      tables * whole.share.vocabulary() * whole.share.hidden() * whole.float_bytes();
  return loaded;
}

}  // namespace memprof::sglang
