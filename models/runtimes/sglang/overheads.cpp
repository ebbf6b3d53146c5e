#include "models/runtimes/sglang/overheads.hpp"

#include <bit>

#include "hardware/driver_costs.hpp"
#include "models/runtimes/vllm/weights.hpp"

namespace memprof::sglang {
namespace {

using pooled::Drafter;

constexpr std::int64_t index_bytes = 4;
constexpr std::int64_t slot_bytes = 8;
constexpr std::int64_t fp32_bytes = 4;
/// EagerRunner has an id, a slot and four positions for every token of the pool.
constexpr std::int64_t eager_inputs = 6;
/// SGLANG_FLASHINFER_WORKSPACE_SIZE, which FlashInferAttnBackend raises for Qwen's dense models;
/// each of its wrappers' own; and each TRT-LLM back end's DEFAULT_WORKSPACE_SIZE_MB.
constexpr std::int64_t flashinfer_bytes = 384 * mib;
constexpr std::int64_t qwen_flashinfer_bytes = 512 * mib;
constexpr std::int64_t wrapper_bytes = 8 * mib;
constexpr std::int64_t eager_wrappers = 4;
constexpr std::int64_t trtllm_mha_bytes = 512 * mib;
constexpr std::int64_t trtllm_mla_bytes = 150 * mib;
/// --triton-attention-num-kv-splits.
constexpr std::int64_t triton_splits = 8;
/// Their overrides pick FlashInfer's kernels for experts on a B200.
constexpr const char* tuned_families =
    "qwen3_moe qwen3_vl_moe qwen3_next qwen3_5 deepseek_v3 kimi_k2 glm";
constexpr const char* fused_families =
    "deepseek_v3 gpt_oss glm qwen3_moe qwen3_vl_moe qwen3_next qwen3_5 kimi_k25 nemotron_h";
constexpr std::int64_t fusion_buffers = 2;
/// The kernels that a layer launches.
constexpr std::int64_t dense_layer_nodes = 10;
constexpr std::int64_t expert_layer_nodes = 15;

class OverheadRules {
 public:
  OverheadRules(const Loaded& loaded, const Stage& stage, const Settings& settings,
                const Pools& pools, const RunnerOptions& options, const Gpu& gpu)
      : loaded_(loaded),
        stage_(stage),
        model_(stage.share),
        settings_(settings),
        pools_(pools),
        options_(options),
        gpu_(gpu),
        floats_(float_bytes_of(loaded.floats)),
        replicas_(joined_replicas(options)),
        graph_requests_(std::min(settings.graph_requests, pools.requests)),
        graph_rows_(graph_requests_ * settings.speculation.tokens),
        drafts_(!loaded.draft.layers.empty()),
        decode_graphs_(
            decode_graphs(graph_requests_, settings.speculation.drafter != Drafter::none)) {}

  Overheads all() const {
    const std::int64_t step =
        std::max(forward_bytes(settings_.step_tokens), tuning_bytes() - graph_pool_bytes());
    return {
        .workspace_bytes = table_bytes() + attention_bytes() + graph_pool_bytes() + cublas_bytes(),
        .step_bytes = step,
        .graph_bytes = driver_bytes()};
  }

 private:
  std::int64_t widest(auto bytes) const {
    std::int64_t most = 0;
    for (const LayerSpec& layer : model_.layers) most = std::max<std::int64_t>(most, bytes(layer));
    return most;
  }

  /// ReqToTokenPool has a row of the whole context for each request; the allocators list each page.
  std::int64_t table_bytes() const {
    const std::int64_t mapped = pools_.window_tokens > 0 ? pools_.tokens : 0;
    return (pools_.requests + 1) * settings_.length * index_bytes +
           ((pools_.tokens + pools_.window_tokens) / settings_.page_tokens + mapped +
            eager_inputs * pools_.tokens) *
               slot_bytes;
  }

  std::int64_t cublas_bytes() const {
    return (gpu_.compute_capability >= vllm::hopper ? 32 : 8) * mib;
  }

  // Each back end's __init__ and init_cuda_graph_state.
  std::int64_t attention_bytes() const {
    const std::string& kind = settings_.attention;
    const std::int64_t kinds = sliding_window(model_) ? 2 : 1;
    const std::int64_t positions = graph_rows_ * settings_.length;
    const std::int64_t drafted = drafts_ ? settings_.speculation.steps *
                                               settings_.speculation.branches * graph_requests_ *
                                               settings_.length
                                         : 0;
    if (kind == "flashinfer") {
      const bool is_qwen = !has_experts(model_) && is_among(model_, "qwen2 qwen3 mimo") &&
                           !is_among(model_, "qwen3_5");
      return (is_qwen ? qwen_flashinfer_bytes : flashinfer_bytes) +
             kinds * ((eager_wrappers +
                       decode_graphs_ * (drafts_ ? 1 + settings_.speculation.steps : 1)) *
                          wrapper_bytes +
                      positions * (index_bytes + 1)) +
             drafted * index_bytes;
    }
    if (kind == "triton") {
      // _mla_decode_kv_splits_cap.
      const std::int64_t splits = has_mixer<LatentAttentionSpec>(model_)
                                      ? static_cast<std::int64_t>(std::bit_ceil(
                                            static_cast<std::uint64_t>(gpu_.multiprocessors)))
                                      : triton_splits;
      const std::int64_t outputs = widest([](const LayerSpec& layer) -> std::int64_t {
        if (const auto* a = std::get_if<AttentionSpec>(&layer.mixer)) return a->heads * a->head_dim;
        const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer);
        return a != nullptr ? a->heads * a->latent_dim : 0;
      });
      return positions * (slot_bytes + 1) + drafted * slot_bytes +
             graph_rows_ * outputs * splits * fp32_bytes;
    }
    return (kind == "fa3"          ? 0
            : kind == "trtllm_mha" ? trtllm_mha_bytes
                                   : trtllm_mla_bytes) +
           kinds * graph_requests_ * settings_.length / settings_.page_tokens * index_bytes;
  }

  /// A layer's tensors at their largest, beside the residual stream. Under DP attention, the MLPs
  /// and the experts take every replica's tokens.
  std::int64_t forward_bytes(std::int64_t tokens) const {
    const std::int64_t hidden = model_.hidden();
    return tokens * floats_ *
           (3 * hidden + widest([&](const LayerSpec& layer) {
              std::int64_t width =
                  layer.mlp ? (layer.mlp->gated ? 3 : 2) * layer.mlp->output.columns + hidden : 0;
              if (layer.experts) {
                // fused_experts_impl's caches.
                const std::int64_t inner = layer.experts->stacked.output.columns;
                width = std::max(
                    width,
                    layer.experts->per_token * (std::max(2 * inner, hidden) + inner) + hidden);
              }
              width *= replicas_;
              if (const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer))
                width = std::max(width,
                                 a->expansion.rows + a->heads * (2 * a->key_dim() + a->value_dim));
              // The chunked delta rule keeps a state for each 64 tokens, and several copies of its
              // inputs.
              if (const auto* a = std::get_if<LinearAttentionSpec>(&layer.mixer))
                width = std::max(width, 3 * a->channels() + 7 * a->value_heads * a->value_dim);
              return width;
            }));
  }

  /// GraphSharedOutput's logits in FP32, those that the graphs make, and their layers' tensors.
  std::int64_t graph_pool_bytes() const {
    const std::int64_t logits = stage_.is_last ? graph_rows_ * loaded_.vocabulary : 0;
    return logits * (fp32_bytes + floats_ * replicas_ * (tp_size(options_) > 1 ? 2 : 1)) +
           forward_bytes(std::max(settings_.graph_tokens, graph_rows_));
  }

  /// should_run_flashinfer_autotune: before its graphs, it has logits for every request.
  std::int64_t tuning_bytes() const {
    const bool tunes =
        gpu_.compute_capability >= vllm::blackwell &&
        (has_sinks(model_) || (model_.stored && model_.stored->kind.ends_with("NVFP4")) ||
         (is_blackwell_server(gpu_) && is_among(model_, tuned_families)));
    return tunes ? pools_.requests * settings_.speculation.tokens * loaded_.vocabulary * fp32_bytes
                 : 0;
  }

  /// A prefill graph breaks at each attention.
  std::int64_t driver_bytes() const {
    std::map<std::string, std::int64_t> listed = driver_costs(gpu_);
    const std::int64_t broken = prefill_graphs(settings_.graph_tokens);
    std::int64_t nodes = 0;
    for (const LayerSpec& layer : model_.layers)
      nodes += layer.experts ? expert_layer_nodes : dense_layer_nodes;
    return (broken * (std::ssize(model_.layers) + 1) + decode_graphs_) * listed["graph"] +
           (broken + decode_graphs_) * nodes * listed["graph_node"];
  }

  const Loaded& loaded_;
  const Stage& stage_;
  const ModelSpec& model_;
  const Settings& settings_;
  const Pools& pools_;
  const RunnerOptions& options_;
  const Gpu& gpu_;
  std::int64_t floats_;
  std::int64_t replicas_;
  std::int64_t graph_requests_;
  std::int64_t graph_rows_;
  bool drafts_;
  std::int64_t decode_graphs_;
};

}  // namespace

EarlyCosts early_costs(const ModelSpec& model, const Settings& settings,
                       const RunnerOptions& options, const Gpu& gpu) {
  std::map<std::string, std::int64_t> listed = driver_costs(gpu);
  // Every card of the B200's generation has NVLink, and NCCL takes more for that.
  if (is_blackwell_server(gpu)) {
    for (const auto& [name, bytes] : driver_costs({.key = "b200"})) listed[name] = bytes;
  }
  const std::int64_t ranks = tp_size(options);
  const bool is_spread = ranks * options.pp > 1;
  const std::int64_t context =
      gpu.outside_allocator_bytes - listed["kernels"] - listed["cublas_handle"];
  const std::int64_t first =
      std::max(listed["kernels"], is_spread ? listed["kernels_with_nccl"] : 0);
  const auto communicator = [&](std::int64_t size) {
    return size > 1 ? listed["communicator"] + (size - 1) * listed["communicator_peer"] : 0;
  };
  const std::int64_t communication = communicator(ranks) + communicator(options.pp);
  const std::int64_t tokenizer = settings.feature_bytes > 0 ? context + settings.feature_bytes : 0;
  // _flashinfer_allreduce_fusion_auto_enable: after the pool, one more communicator and its
  // buffers.
  const bool fuses = is_among(model, fused_families) && options.tp > 1 && ranks == options.tp &&
                     (gpu.compute_capability == vllm::hopper || is_blackwell_server(gpu));
  const std::int64_t fusion =
      fuses ? communicator(ranks) + fusion_buffers * listed["multicast_granule"] : 0;
  return {
      .at_start_bytes = context + (is_spread ? first : 0) + communication + tokenizer,
      .loaded_bytes = context + first + communication + tokenizer,
      .parts = {{"context", context},
                {"kernels",
                 std::max(first, settings.graph_requests > 0 ? listed["kernels_with_graphs"] : 0)},
                {"cublas", listed["cublas_handle"]},
                {"communication", communication + fusion},
                {"tokenizer", tokenizer}}};
}

Overheads overheads_of(const Loaded& loaded, const Stage& stage, const Settings& settings,
                       const Pools& pools, const RunnerOptions& options, const Gpu& gpu) {
  return OverheadRules(loaded, stage, settings, pools, options, gpu).all();
}

}  // namespace memprof::sglang
