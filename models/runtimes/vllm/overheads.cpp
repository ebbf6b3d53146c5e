#include "models/runtimes/vllm/overheads.hpp"

#include <algorithm>

#include <climits>

#include "base/units.hpp"
#include "hardware/driver_costs.hpp"

namespace memprof::vllm {
namespace {

constexpr std::int64_t fp32_bytes = 4;
/// MLACommonMetadataBuilder.determine_chunked_prefill_workspace_size: so many requests, up to so
/// many tokens.
constexpr std::int64_t expanded_requests = 8;
constexpr std::int64_t most_expanded_tokens = 65536;
/// The copies in FP32 that the sampler makes of its logits.
constexpr std::int64_t sampler_copies = 3;
/// Model Runner V2's compute_prompt_logprobs_with_chunking.
constexpr std::int64_t logprobs_chunk_tokens = 1024;
/// The buffers of vLLM's own all-reduce (CustomAllreduce).
constexpr std::int64_t custom_all_reduce_bytes = 100 * mib;
/// VllmConfig._set_cudagraph_sizes. Its config for gpt-oss, the one model with sinks, raises the
/// limit.
constexpr std::int64_t largest_graph_tokens = 512;
constexpr std::int64_t largest_graph_tokens_with_sinks = 1024;
constexpr std::int64_t largest_prefill_graph_tokens = 8192;
/// The kernels that a compiled layer launches.
constexpr std::int64_t dense_layer_nodes = 10;
constexpr std::int64_t expert_layer_nodes = 15;
/// AttentionConfig.flash_attn_max_num_splits_for_cuda_graph.
constexpr std::int64_t attention_splits = 32;

class OverheadRules {
 public:
  OverheadRules(const Pipeline& pipeline, const Stage& stage, const Workload& workload, const Gpu& gpu)
      : loaded_(stage.loaded),
        model_(stage.loaded.share),
        workload_(workload),
        gpu_(gpu),
        runner_v2_(version_of(workload.options).has_runner_v2),
        graphs_(!workload.options.enforce_eager.value_or(false)),
        floats_(loaded_.float_bytes()),
        tokens_(workload.options.prefill_chunk.value_or(0)),
        sequences_(workload.options.max_num_seqs.value_or(0)),
        vocabulary_(pipeline.whole.share.vocabulary() * model_.ranks),
        listed_(driver_costs(gpu)) {}

  Overheads all() {
    Overheads costs{
        .step_bytes = std::max({forward_bytes(tokens_), sampler_bytes()}),
        .compiling_bytes = compiling_bytes(),
        .workspace_bytes = workspace_bytes()};
    add_driver(costs);
    if (graphs_) add_graphs(costs);
    return costs;
  }

 private:
  /// The largest of `bytes(layer)`.
  std::int64_t widest(auto bytes) const {
    std::int64_t most = 0;
    for (const LayerSpec& layer : model_.layers) most = std::max<std::int64_t>(most, bytes(layer));
    return most;
  }

  /// Model Runner V2 really attends to it, so it also has whole keys, and values padded to match.
  std::int64_t expanded_width(const LatentAttentionSpec& latent) const {
    const std::int64_t copies = !runner_v2_ ? 0 : gpu_.compute_capability == hopper ? 1 : 2;
    return latent.expansion.rows + copies * latent.heads * (latent.plain_dim + latent.rotated_dim);
  }

  /// With no compilation cached, Inductor times its first kernel on a copy of the embedding.
  std::int64_t compiling_bytes() const {
    return graphs_ ? (model_.vocabulary() + 2 * tokens_) * model_.hidden() * floats_ : 0;
  }

  /// A layer's tensors at their largest, which is in its MLP, beside the residual stream.
  std::int64_t forward_bytes(std::int64_t tokens) const {
    return widest([&](const LayerSpec& layer) {
      std::int64_t width = 0;
      if (layer.mlp) width = (layer.mlp->gated ? 3 : 2) * layer.mlp->output.columns;
      // Model Runner V2 has Transformers' layers, which only compiling fuses.
      if (layer.mlp && runner_v2_ && !graphs_) width += layer.mlp->output.columns + model_.hidden();
      std::int64_t floats = tokens * (width + 3 * model_.hidden());
      // The profiling pass stands in for expanding a long past, in the largest piece that it would.
      const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
      if (latent != nullptr && tokens == tokens_)
        floats +=
            std::min<std::int64_t>(expanded_requests * workload_.context, most_expanded_tokens) *
            expanded_width(*latent);
      return floats * floats_;
    });
  }

  /// Every sequence's logits, and three copies in FP32; or the log-probabilities of a prompt.
  std::int64_t sampler_bytes() const {
    const std::int64_t states = (tokens_ + 2 * sequences_) * model_.hidden() * floats_;
    const std::int64_t sampled = sequences_ * vocabulary_ * (floats_ + sampler_copies * fp32_bytes);
    // Two chunks of them, and as much again to gather them from several cards.
    const std::int64_t prompt = std::min<std::int64_t>(tokens_, logprobs_chunk_tokens) *
                                vocabulary_ * floats_ * (model_.ranks > 1 ? 4 : 2);
    return states + (runner_v2_ ? std::max(sampled, prompt) : sampled);
  }

  std::int64_t workspace_bytes() const {
    const std::int64_t experts = widest([&](const LayerSpec& layer) -> std::int64_t {
      if (!layer.experts) return 0;
      const std::int64_t width = layer.experts->stacked.output.columns;
      const std::int64_t rows = tokens_ * layer.experts->per_token;
      if (gpu_.compute_capability == hopper && loaded_.is_mxfp4(*layer.experts))
        return runner_v2_ ? rows * width * floats_ : 0;
      return rows * (std::max(width, model_.hidden()) + std::max(2 * width, model_.hidden())) *
             floats_;
    });
    // A row of scores for each multiprocessor, to find the top k.
    const std::int64_t top_k =
        std::min(sequences_, gpu_.multiprocessors) * vocabulary_ * fp32_bytes;
    // Its PenaltiesState: an int32 count, and a bit for the prompt, for each sequence and token.
    const std::int64_t entries = runner_v2_ ? sequences_ * vocabulary_ : 0;
    const std::int64_t penalties =
        entries * std::int64_t{sizeof(std::int32_t)} + entries / CHAR_BIT;
    const std::int64_t cublas = (gpu_.compute_capability >= hopper ? 32 : 8) * mib;
    const std::int64_t images =
        model_.vision_parameters > 0 ? tokens_ * model_.hidden() * floats_ : 0;
    return experts + top_k + penalties + cublas + images;
  }

  void add_driver(Overheads& costs) {
    const std::int64_t ranks = model_.ranks;
    const std::int64_t first = listed_["kernels"];
    const std::int64_t handle = listed_["cublas_handle"];
    const std::int64_t context = gpu_.outside_allocator_bytes - first - handle;
    const std::int64_t kernels = std::max({first, graphs_ ? listed_["kernels_with_graphs"] : 0,
                                           ranks > 1 ? listed_["kernels_with_nccl"] : 0});
    costs.outside_parts = {{"context", context}, {"kernels", kernels}, {"cublas", handle}};
    costs.at_start_bytes = context;
    if (ranks > 1) {
      const std::int64_t each =
          listed_["communicator"] + (ranks - 1) * listed_["communicator_peer"];
      const std::int64_t at_start = (has_experts(model_) ? 2 : 1) * each + custom_all_reduce_bytes;
      costs.at_start_bytes += kernels + at_start;
      // Model Runner V1 makes one more, PyTorch's, and its FlashInfer has three buffers for one.
      const std::int64_t buffers = !graphs_ ? 0 : runner_v2_ ? 1 : 3;
      costs.outside_parts["communication"] =
          at_start + (runner_v2_ ? 0 : each) + buffers * listed_["multicast_granule"];
    }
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
    const std::int64_t limit = has_sinks(model_) ? largest_graph_tokens_with_sinks
                                                 : std::min(2 * sequences_, largest_graph_tokens);
    const std::int64_t largest = std::min(tokens_, limit);
    const std::int64_t decoded = std::min(largest, sequences_);
    const std::int64_t pieces = graph_sizes(largest);
    const std::int64_t wholes = graph_sizes(decoded);
    std::int64_t nodes = 0;
    for (const LayerSpec& layer : model_.layers)
      nodes += layer.experts ? expert_layer_nodes : dense_layer_nodes;
    costs.outside_parts["graphs"] =
        (pieces * (std::ssize(model_.layers) + 1) + wholes) * listed_["graph"] +
        (pieces + wholes) * nodes * listed_["graph_node"];
    // On Hopper, attention in a graph keeps partial sums for each split of the keys.
    const bool splits = gpu_.compute_capability == hopper && floats_ == 2;
    const std::int64_t outputs = widest([](const LayerSpec& layer) -> std::int64_t {
      if (const auto* a = std::get_if<AttentionSpec>(&layer.mixer)) return a->heads * a->head_dim;
      const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer);
      return a != nullptr ? a->heads * a->latent_dim : 0;
    });
    // On a B200 it captures some prefill steps too.
    const std::int64_t captured =
        runner_v2_ && gpu_.compute_capability == blackwell
            ? std::min<std::int64_t>(tokens_, largest_prefill_graph_tokens)
            : largest;
    costs.graph_pool_bytes = 2 * forward_bytes(captured) +
                             (splits ? attention_splits * decoded * outputs * fp32_bytes : 0);
  }

  const Shard& loaded_;
  const ModelSpec& model_;
  const Workload& workload_;
  const Gpu& gpu_;
  bool runner_v2_;
  bool graphs_;
  std::int64_t floats_;
  std::int64_t tokens_;
  std::int64_t sequences_;
  std::int64_t vocabulary_;
  std::map<std::string, std::int64_t> listed_;
};

}  // namespace

Overheads overheads_of(const Pipeline& pipeline, const Stage& stage, const Workload& workload, const Gpu& gpu) {
  return OverheadRules(pipeline, stage, workload, gpu).all();
}

}  // namespace memprof::vllm
