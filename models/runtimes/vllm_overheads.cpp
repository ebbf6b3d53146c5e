#include "models/runtimes/vllm_overheads.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "hardware/driver_costs.hpp"
#include "models/runtimes/traits.hpp"

namespace memprof {
namespace {

class Overheads {
 public:
  Overheads(const VllmModel& loaded, const Workload& workload, const Gpu& gpu)
      : loaded_(loaded),
        model_(loaded.share),
        workload_(workload),
        gpu_(gpu),
        newer_(traits_of(workload.options).has_later_runner),
        graphs_(!workload.options.enforce_eager.value_or(false)),
        floats_(loaded.float_bytes()),
        tokens_(workload.options.prefill_chunk.value_or(0)),
        sequences_(workload.options.max_num_seqs.value_or(0)),
        vocabulary_(model_.vocabulary() * model_.ranks),
        listed_(driver_costs(gpu)) {}

  VllmOverheads all() {
    VllmOverheads costs{
        .step_bytes = std::max({forward_bytes(tokens_), sampler_bytes(), compiling_bytes()}),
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

  /// The later runner really attends to it, so it also has whole keys, and values padded to match.
  std::int64_t expanded_width(const LatentAttentionSpec& latent) const {
    const std::int64_t copies = !newer_ ? 0 : gpu_.compute_capability == hopper ? 1 : 2;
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
      // The later runner has Transformers' layers, which only compiling fuses.
      if (layer.mlp && newer_ && !graphs_) width += layer.mlp->output.columns + model_.hidden();
      std::int64_t floats = tokens * (width + 3 * model_.hidden());
      // The profiling pass stands in for expanding a long past, in the largest piece that it would.
      const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
      if (latent != nullptr && tokens == tokens_)
        floats += std::min<std::int64_t>(8 * workload_.context, 65536) * expanded_width(*latent);
      return floats * floats_;
    });
  }

  /// Every sequence's logits, and three copies in FP32; or the log-probabilities of a prompt.
  std::int64_t sampler_bytes() const {
    const std::int64_t states = (tokens_ + 2 * sequences_) * model_.hidden() * floats_;
    const std::int64_t sampled = sequences_ * vocabulary_ * (floats_ + 12);
    // Two chunks of them, and as much again to gather them from several cards.
    const std::int64_t prompt =
        std::min<std::int64_t>(tokens_, 1024) * vocabulary_ * floats_ * (model_.ranks > 1 ? 4 : 2);
    return states + (newer_ ? std::max(sampled, prompt) : sampled);
  }

  std::int64_t workspace_bytes() const {
    const std::int64_t experts = widest([&](const LayerSpec& layer) -> std::int64_t {
      if (!layer.experts) return 0;
      const std::int64_t width = layer.experts->stacked.output.columns;
      const std::int64_t rows = tokens_ * layer.experts->per_token;
      if (gpu_.compute_capability == hopper && loaded_.is_mxfp4(*layer.experts))
        return newer_ ? rows * width * floats_ : 0;
      return rows * (std::max(width, model_.hidden()) + std::max(2 * width, model_.hidden())) *
             floats_;
    });
    // A row of scores for each multiprocessor, to find the top k.
    const std::int64_t top_k = std::min(sequences_, gpu_.multiprocessors) * vocabulary_ * 4;
    // How often each sequence has produced each token, and whether its prompt has it.
    const std::int64_t penalties = newer_ ? sequences_ * vocabulary_ * 33 / 8 : 0;
    const std::int64_t cublas = (gpu_.compute_capability >= hopper ? 32 : 8) * mib;
    const std::int64_t images =
        model_.vision_parameters > 0 ? tokens_ * model_.hidden() * floats_ : 0;
    return experts + top_k + penalties + cublas + images;
  }

  void add_driver(VllmOverheads& costs) {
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
      // Its own all-reduce has buffers too.
      const std::int64_t at_start = (has_experts(model_) ? 2 : 1) * each + 100 * mib;
      costs.at_start_bytes += kernels + at_start;
      // The older runner makes one more, PyTorch's, and its FlashInfer has three buffers for one.
      const std::int64_t buffers = !graphs_ ? 0 : newer_ ? 1 : 3;
      costs.outside_parts["communication"] =
          at_start + (newer_ ? 0 : each) + buffers * listed_["multicast_granule"];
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
  void add_graphs(VllmOverheads& costs) {
    const std::int64_t limit =
        has_sinks(model_) ? 1024 : std::min<std::int64_t>(2 * sequences_, 512);
    const std::int64_t largest = std::min(tokens_, limit);
    const std::int64_t decoded = std::min(largest, sequences_);
    const std::int64_t pieces = graph_sizes(largest);
    const std::int64_t wholes = graph_sizes(decoded);
    std::int64_t nodes = 0;
    for (const LayerSpec& layer : model_.layers) nodes += layer.experts ? 15 : 10;
    costs.outside_parts["graphs"] =
        (pieces * (std::ssize(model_.layers) + 1) + wholes) * listed_["graph"] +
        (pieces + wholes) * nodes * listed_["graph_node"];
    // On Hopper, attention in a graph keeps partial sums for 32 splits of the keys.
    const bool splits = gpu_.compute_capability == hopper && floats_ == 2;
    const std::int64_t outputs = widest([](const LayerSpec& layer) -> std::int64_t {
      if (const auto* a = std::get_if<AttentionSpec>(&layer.mixer)) return a->heads * a->head_dim;
      const auto* a = std::get_if<LatentAttentionSpec>(&layer.mixer);
      return a != nullptr ? a->heads * a->latent_dim : 0;
    });
    // On a B200 it captures some prefill steps too.
    const std::int64_t captured = newer_ && gpu_.compute_capability == b200_capability
                                      ? std::min<std::int64_t>(tokens_, 8192)
                                      : largest;
    costs.graph_pool_bytes =
        2 * forward_bytes(captured) + (splits ? 32 * decoded * outputs * 4 : 0);
  }

  const VllmModel& loaded_;
  const ModelSpec& model_;
  const Workload& workload_;
  const Gpu& gpu_;
  /// Whether it has the later model runner.
  bool newer_;
  bool graphs_;
  std::int64_t floats_;
  std::int64_t tokens_;
  std::int64_t sequences_;
  std::int64_t vocabulary_;
  std::map<std::string, std::int64_t> listed_;
};

}  // namespace

VllmOverheads vllm_overheads(const VllmModel& model, const Workload& workload, const Gpu& gpu) {
  return Overheads(model, workload, gpu).all();
}

}  // namespace memprof
