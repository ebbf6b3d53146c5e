#include "models/runtimes/vllm/overheads.hpp"

#include <algorithm>
#include <climits>

#include "base/units.hpp"
#include "hardware/driver_costs.hpp"
#include "models/runtimes/vllm/step.hpp"

namespace memprof::vllm {
namespace {

/// The buffers of vLLM's own all-reduce (CustomAllreduce), with Hopper's symmetric memory.
constexpr std::int64_t custom_all_reduce_bytes = 34 * mib;
constexpr std::int64_t symmetric_memory_bytes = 66 * mib;
/// Its inputs and block tables, and the rest of the allocator's segments that they lie in.
constexpr std::int64_t small_buffers_bytes = 64 * mib;
/// VllmConfig._set_cudagraph_sizes. Its config for gpt-oss raises the
/// limit, and a B200 has graphs of prefill steps too.
constexpr std::int64_t largest_graph_tokens = 512;
constexpr std::int64_t largest_graph_tokens_of_gpt_oss = 1024;
constexpr std::int64_t largest_prefill_graph_tokens = 8192;
constexpr std::int64_t prefill_graph_sizes = 54;
/// The kernels that a compiled layer launches, and those that its adapters add.
constexpr std::int64_t dense_layer_nodes = 10;
constexpr std::int64_t expert_layer_nodes = 15;
constexpr std::int64_t adapter_nodes = 12;
/// Those of a draft's pass, with its sampling.
constexpr std::int64_t drafting_nodes = 40;
/// AttentionConfig.flash_attn_max_num_splits_for_cuda_graph.
constexpr std::int64_t attention_splits = 32;
/// FlashInferMetadataBuilder._get_workspace_buffer: its least, and that for each of a step's
/// queries' elements. Its latent attention has one of its own.
constexpr std::int64_t flashinfer_workspace_bytes = 394 * mib;
constexpr std::int64_t flashinfer_query_bytes = 16;
constexpr std::int64_t flashinfer_latent_workspace_bytes = 128 * mib;
/// Each graph of a decode keeps its plan (BatchDecodeWithPagedKVCacheWrapper).
constexpr std::int64_t flashinfer_plan_bytes = 8 * mib;
/// get_max_prefill_buffer_size: sparse attention gathers the latents of so many whole contexts, and
/// its index as many bytes of keys. Past that length they are fewer.
constexpr std::int64_t gathered_contexts = 5;
constexpr std::int64_t gathered_long_contexts = 2;
constexpr std::int64_t longest_short_context = 256 * kib;
/// FlashMLA pads the heads to this, and below half of it reads an FP8 cache as it is.
constexpr std::int64_t sparse_head_tile = 64;

class OverheadRules {
 public:
  OverheadRules(const Setup& setup, const ImageTrial& image, const Gpu& gpu)
      : s_(setup), model_(setup.model), image_(image), gpu_(gpu), listed_(driver_costs(gpu)) {}

  Overheads all() {
    const StepCost step = largest_step(s_, image_);
    Overheads costs{.step_bytes = step.peak_bytes,
                    .reserved_bytes = step.reserved_bytes,
                    .compiling_bytes = compiling_bytes(),
                    .workspace_bytes = workspace_bytes(),
                    .graph_pool_bytes = s_.widest(
                        [&](const LayerSpec& layer) { return mixer_workspace_bytes(layer.mixer); }),
                    .unchecked = unchecked_part()};
    if (s_.has_flashinfer) costs.graph_pool_bytes += flashinfer_bytes();
    add_driver(costs);
    if (s_.has_graphs) add_graphs(costs);
    return costs;
  }

 private:
  bool has_draft() const { return s_.stage.draft_layers > 0; }

  /// With no compilation cached, Inductor times its first kernel on a copy of the embedding. vLLM
  /// leaves that out of its peak only where it compiles ahead of time.
  std::int64_t compiling_bytes() const {
    const bool counts =
        s_.has_graphs && (s_.version.counts_compiling || s_.has_transformers_layers);
    // A model that takes images is given embeddings.
    const std::int64_t rows = s_.stage.is_first && image_.kept == 0 ? model_.vocabulary() : 0;
    // The experts' workspace is made afterwards.
    const std::int64_t later = s_.widest([&](const LayerSpec& layer) {
      return layer.experts ? expert_workspace_bytes(*layer.experts) : 0;
    });
    return counts ? (rows + 2 * s_.tokens) * model_.hidden() * s_.floats - later : 0;
  }

  std::int64_t expert_workspace_bytes(const ExpertsSpec& experts) const {
    const std::int64_t width = experts.stacked.output.columns;
    const std::int64_t hidden = experts.stacked.inputs[0].columns;
    if (s_.has_monolithic(experts))
      return s_.stage.loaded.is_mxfp4(experts) ? 0 : s_.tokens * s_.options.dp * hidden * s_.floats;
    return s_.tokens * s_.options.dp * experts.per_token *
           (std::max(width, hidden) + std::max((experts.stacked.gated ? 2 : 1) * width, hidden)) *
           s_.floats;
  }

  std::int64_t sparse_workspace_bytes(const LatentAttentionSpec& a) const {
    const std::int64_t contexts =
        s_.context <= longest_short_context ? gathered_contexts : gathered_long_contexts;
    const std::int64_t latent = a.latent_dim + a.rotated_dim;
    const std::int64_t gathered = contexts * s_.context * latent * s_.floats;
    if (s_.options.kv_dtype != KvDtype::fp8 || 2 * a.heads < sparse_head_tile)
      return gathered / std::max<std::int64_t>(1, a.sparse.pooled_tokens);
    return gathered + s_.tokens * (a.heads + round_up(a.heads, sparse_head_tile)) *
                          (latent + a.latent_dim) * s_.floats;
  }

  /// These come with the pool, after a profiling pass.
  std::int64_t mixer_workspace_bytes(const MixerSpec& mixer) const {
    const auto* a = std::get_if<LatentAttentionSpec>(&mixer);
    if (a == nullptr) return 0;
    // The index's choice for each token.
    if (a->sparse != SparseSpec{}) return s_.tokens * a->sparse.picked * fp32_bytes;
    return s_.expanded_tokens() * (a->latent_dim + a->rotated_dim) * s_.floats +
           (s_.is_blackwell() ? flashinfer_latent_workspace_bytes : 0);
  }

  /// Those of the pool's groups of layers that attend, each of which plans for itself.
  std::int64_t attention_groups() const {
    // Those that attend to all, those with a window, and recurrent ones.
    std::array<std::int64_t, 3> layers{};
    for (const LayerSpec& layer : model_.layers) {
      const Scoring* scoring = scoring_of(layer.mixer);
      layers.at(scoring == nullptr ? 2 : scoring->window > 0) += layer.mixes();
    }
    const std::int64_t group = std::ranges::min(
        layers, {}, [](std::int64_t count) { return count > 0 ? count : INT64_MAX; });
    return group > 0 ? divide_up(layers[0], group) + divide_up(layers[1], group) : 0;
  }

  std::int64_t flashinfer_bytes() const {
    const std::int64_t queries = s_.widest([](const LayerSpec& layer) -> std::int64_t {
      const auto* a = std::get_if<AttentionSpec>(&layer.mixer);
      return a != nullptr ? a->heads * a->head_dim : 0;
    });
    const std::int64_t grown =
        s_.version.measures_after_warm_up ? s_.tokens * queries * flashinfer_query_bytes : 0;
    // A draft has its own.
    return (has_draft() ? 2 : 1) * std::max(flashinfer_workspace_bytes, grown) +
           (s_.capability >= blackwell ? flashinfer_workspace_bytes : 0);
  }

  std::int64_t workspace_bytes() const {
    // One buffer serves the experts, sparse attention, and the recurrent states of a step's
    // prompts.
    const std::int64_t shared = s_.widest([&](const LayerSpec& layer) {
      const auto* a = std::get_if<LinearAttentionSpec>(&layer.mixer);
      const bool keeps_states =
          a != nullptr && s_.version.measures_after_warm_up && s_.capability < hopper;
      const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
      const bool is_sparse = latent != nullptr && latent->sparse != SparseSpec{};
      return std::max({layer.experts ? expert_workspace_bytes(*layer.experts) : 0,
                       is_sparse ? sparse_workspace_bytes(*latent) : 0,
                       keeps_states
                           ? s_.sequences * a->value_heads * a->value_dim * a->key_dim * fp32_bytes
                           : 0});
    });
    const std::int64_t entries = s_.stage.is_last ? s_.vocabulary : 0;
    // Model Runner V1 has a row of scores for each multiprocessor, to find the top k. V2's
    // PenaltiesState has an int32 count, and a bit for the prompt, for each sequence and token.
    // V2 has those rows too where it checks a draft.
    const bool finds_top = !s_.has_runner_v2 || s_.decoded > 1;
    const std::int64_t sampler =
        (s_.has_runner_v2 ? s_.sequences * (entries * fp32_bytes + entries / CHAR_BIT) : 0) +
        (finds_top ? std::min(s_.sequences * s_.decoded, gpu_.multiprocessors) : 0) * entries *
            fp32_bytes;
    const std::int64_t cublas = (s_.capability >= hopper ? 32 : 8) * mib;
    // What the stage before it sends, or what the draft is given.
    const std::int64_t states = !s_.stage.is_first + (has_draft() ? 2 : 0);
    return shared + sampler + cublas + small_buffers_bytes +
           (image_.kept + states * s_.tokens * model_.hidden()) * s_.floats;
  }

  void add_driver(Overheads& costs) {
    const RunnerOptions& options = s_.options;
    const std::int64_t first = listed_["kernels"];
    const std::int64_t handle = listed_["cublas_handle"];
    const std::int64_t context = gpu_.outside_allocator_bytes - first - handle;
    const std::int64_t peers = has_experts(model_) ? options.dp : 1;
    const bool is_alone = options.tp * options.pp * peers == 1;
    const std::int64_t kernels =
        std::max({first, s_.has_graphs ? listed_["kernels_with_graphs"] : 0,
                  is_alone ? 0 : listed_["kernels_with_nccl"]});
    costs.outside_parts = {{"context", context}, {"kernels", kernels}, {"cublas", handle}};
    costs.at_start_bytes = context;
    const auto communicator = [&](std::int64_t ranks) {
      return ranks > 1 ? listed_["communicator"] + (ranks - 1) * listed_["communicator_peer"] : 0;
    };
    std::int64_t at_start = communicator(options.tp) + communicator(options.pp) +
                            communicator(peers) +
                            (has_experts(model_) ? communicator(options.tp * peers) : 0);
    std::int64_t later = options.pp > 1 ? s_.tokens * model_.hidden() * s_.floats : 0;
    if (options.tp > 1) {
      const std::int64_t granule = listed_["multicast_granule"];
      if (setting_of(options, "disable-custom-all-reduce") != "true")
        at_start += custom_all_reduce_bytes + (granule > 0 ? symmetric_memory_bytes : 0);
      // Model Runner V1 makes one more, PyTorch's, and its FlashInfer has three buffers for one.
      const bool is_recent = s_.version.has_runner_v2;
      later += (is_recent ? 0 : communicator(options.tp)) + (!s_.has_graphs ? 0
                                                             : is_recent    ? 1
                                                                            : 3) *
                                                                granule;
    }
    if (!is_alone) costs.at_start_bytes += kernels + at_start;
    costs.outside_parts["communication"] = at_start + later;
    std::erase_if(costs.outside_parts, [](const auto& part) { return part.second == 0; });
  }

  /// How many sizes it captures up to that: 1, 2, 4, each eighth to 256, and each sixteenth beyond.
  static std::int64_t graph_sizes(std::int64_t most) {
    const std::int64_t small = most >= 4 ? 3 : most >= 2 ? 2 : 1;
    return small + std::min<std::int64_t>(most, 256) / 8 +
           std::max<std::int64_t>(0, most - 256) / 16;
  }

  /// Each size has a graph for every stretch between two attentions, and one for a whole decode.
  void add_graphs(Overheads& costs) {
    const auto chosen = counted_setting(s_.options, "max-cudagraph-capture-size");
    const std::int64_t usual = std::min(2 * s_.sequences * s_.decoded, largest_graph_tokens);
    const std::int64_t largest = std::min(
        s_.tokens, chosen.value_or(
                       model_.architecture == "gpt_oss" ? largest_graph_tokens_of_gpt_oss : usual));
    const bool has_prefill = s_.version.measures_after_warm_up && s_.is_blackwell() && !chosen;
    const std::int64_t decoded =
        std::min(has_prefill ? s_.tokens : largest, s_.sequences * s_.decoded);
    // With adapters, each is captured with them and without.
    const std::int64_t cases = adapter_slots(s_.options).first > 0 ? 2 : 1;
    const std::int64_t pieces = cases * (has_prefill ? prefill_graph_sizes : graph_sizes(largest));
    const std::int64_t wholes = cases * graph_sizes(decoded);
    // A draft has graphs for its first pass, and for those that follow.
    const std::int64_t drafts = has_draft() ? wholes + graph_sizes(decoded / s_.decoded) : 0;
    std::int64_t nodes = 0;
    for (const LayerSpec& layer : model_.layers)
      nodes +=
          (layer.experts ? expert_layer_nodes : dense_layer_nodes) + (cases - 1) * adapter_nodes;
    costs.outside_parts["graphs"] =
        (pieces * (std::ssize(model_.layers) + 1) + wholes + drafts) * listed_["graph"] +
        ((pieces + wholes) * nodes + drafts * drafting_nodes) * listed_["graph_node"];
    if (s_.has_flashinfer && s_.capability < blackwell)
      costs.graph_pool_bytes +=
          ((wholes + 1) * attention_groups() + drafts) * flashinfer_plan_bytes;
    if (has_draft()) costs.graph_pool_bytes += decoded * s_.vocabulary * s_.floats;
    // On Hopper, attention in a graph keeps partial sums for each split of the keys.
    const bool splits = s_.capability == hopper && s_.floats == 2;
    const std::int64_t outputs = s_.widest([](const LayerSpec& layer) -> std::int64_t {
      if (const auto* a = std::get_if<AttentionSpec>(&layer.mixer)) return a->heads * a->head_dim;
      const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer);
      return a != nullptr ? a->heads * a->latent_dim : 0;
    });
    // Its stream has a workspace of cuBLAS's too.
    costs.graph_pool_bytes +=
        graph_pool_bytes(
            s_, has_prefill ? std::min(s_.tokens, largest_prefill_graph_tokens) : largest) +
        (s_.capability >= hopper ? 32 : 8) * mib +
        (splits ? attention_splits * decoded * outputs * fp32_bytes : 0);
  }

  std::string unchecked_part() const {
    for (const LayerSpec& layer : model_.layers) {
      const Scoring* scoring = scoring_of(layer.mixer);
      if (scoring != nullptr && scoring->sparse != SparseSpec{}) return "sparse attention's step";
      if (layer.experts && s_.capability >= blackwell) return "experts on this card";
    }
    return "";
  }

  const Setup& s_;
  const ModelSpec& model_;
  const ImageTrial& image_;
  const Gpu& gpu_;
  std::map<std::string, std::int64_t> listed_;
};

}  // namespace

Overheads overheads_of(const Pipeline& pipeline, const Stage& stage, const Workload& workload,
                       const Gpu& gpu) {
  const Setup setup(pipeline, stage, workload, gpu);
  const ImageTrial image =
      stage.is_first ? image_trial(pipeline.tower, workload.options) : ImageTrial{};
  Overheads costs = OverheadRules(setup, image, gpu).all();
  if (!pipeline.tower.is_checked) costs.unchecked = "this model's trial image";
  return costs;
}

}  // namespace memprof::vllm
