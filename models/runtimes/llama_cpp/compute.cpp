#include "models/runtimes/llama_cpp/compute.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "models/runtimes/llama_cpp/ggml_graph.hpp"

namespace memprof::llama_cpp {
namespace {

/// A micro-batch of fewer tokens runs a host layer on the CPU, and does not copy its weights over.
constexpr std::int64_t least_offloaded_tokens = 32;

/// CUDA's kernels read a quantised matrix in pieces of this many elements, past its last row.
constexpr std::int64_t row_piece = 512;

std::int64_t row_padding_bytes(const GgufTensor& tensor) {
  const double element = bytes_per_element(tensor.type).value_or(2);
  const std::int64_t lacking = (row_piece - tensor.columns % row_piece) % row_piece;
  return element < 2 ? plausible_bytes(static_cast<double>(lacking) * element) : 0;
}

/// The operators of a pass, in llama.cpp's order. The tensors that a block has decide what it does.
class PromptPass {
 public:
  PromptPass(const Gguf& gguf, const CacheSettings& settings, const LlamaCache& cache,
             std::int64_t first_on_gpu)
      : gguf_(gguf),
        settings_(settings),
        cache_(cache),
        first_on_gpu_(first_on_gpu),
        hidden_(gguf.setting("embedding_length").value_or(0)) {
    const std::int64_t wanted = std::min(settings.micro_batch, settings.context_tokens);
    tokens_ = round_up(wanted, settings.slots);
  }

  ComputeBuffers lay_out() {
    const std::int64_t layers = std::ssize(cache_.layers);
    const std::int64_t blocks = gguf_.setting("block_count").value_or(0);
    const std::int64_t first = tokens_ < least_offloaded_tokens ? first_on_gpu_ : 0;
    Tensor x = graph_.input(floats(hidden_));
    for (std::int64_t i = first; i < layers; ++i) {
      layer_ = i;
      on_host_ = i < first_on_gpu_;
      x = block(x, cache_.layers[i], /*last=*/i + 1 == layers);
    }
    layer_.reset();
    on_host_ = blocks < first_on_gpu_;
    if (first <= blocks) times(has("output") ? "output" : "token_embd", norm("output_norm", x));

    // The host has the embeddings twice, as looked up and as a caller may give them.
    ComputeBuffers buffers{.gpu_bytes = graph_.buffer_bytes(), .host_bytes = 2 * floats(hidden_)};
    for (const auto& [windowed, mask] : masks_)
      buffers.host_bytes += floats(cells(windowed)) + value_index_bytes(windowed);
    return buffers;
  }

 private:
  using Tensor = GgmlGraph::Tensor;

  /// The bytes of so many for each token.
  std::int64_t floats(std::int64_t width, std::int64_t copies = 1) const {
    return plausible_bytes(static_cast<double>(width) * static_cast<double>(copies) *
                           static_cast<double>(tokens_) * sizeof(float));
  }
  std::int64_t cells(bool windowed) const { return windowed ? cache_.window_cells : cache_.cells; }
  std::int64_t setting(const char* name) const {
    return gguf_.setting(name, layer_.value_or(0)).value_or(0);
  }
  bool has(const std::string& name) const { return gguf_.weight(name, layer_) != nullptr; }

  /// Without flash attention the values are transposed, and each element has an index of its own.
  std::int64_t value_index_bytes(bool windowed) const {
    std::int64_t indices = 1;
    for (const LayerCache& layer : cache_.layers) {
      if (!settings_.flash_attention && layer.windowed == windowed)
        indices = std::max(indices, layer.value_bytes / (2 * cells(windowed) * cache_.streams));
    }
    return floats(2, indices);
  }

  /// A small input lives until its last reader, and so decides which gaps can merge.
  Tensor shared_input(const std::string& name, std::int64_t bytes) {
    const auto [found, is_new] = inputs_.try_emplace(name);
    if (is_new) found->second = graph_.input(bytes);
    return found->second;
  }
  Tensor positions() { return shared_input("positions", floats(1)); }

  /// The GPU also computes the host's layers, from a copy of one weight at a time.
  Tensor copy_of(const GgufTensor* tensor) {
    if (!on_host_ || tensor == nullptr) return GgmlGraph::resident;
    graph_.start_split();
    return graph_.input(tensor->bytes + row_padding_bytes(*tensor));
  }
  Tensor weight(const std::string& name) { return copy_of(gguf_.weight(name, layer_)); }

  /// Each of these two passes `x` on if there is no such weight.
  Tensor norm(const std::string& name, Tensor x) {
    if (!has(name)) return x;
    const Tensor scaled = graph_.in_place({x});
    return graph_.in_place({scaled, weight(name)});
  }
  Tensor times(const std::string& name, Tensor x, std::int64_t matrices = 1,
               Tensor routes = GgmlGraph::resident) {
    const GgufTensor* matrix = gguf_.weight(name, layer_);
    if (matrix == nullptr) return x;
    const Tensor product = graph_.result(floats(matrix->rows, matrices), {weight(name), x, routes});
    const auto bias = gguf_.tensors.find(fmt::format("blk.{}.{}.bias", layer_.value_or(-1), name));
    if (bias == gguf_.tensors.end()) return product;
    return graph_.in_place({product, copy_of(&bias->second), routes});
  }

  /// Queries or keys, from `bytes` of a projection. That is reshaped, and so not overwritten.
  Tensor rotated(const std::string& name, Tensor projected, std::int64_t bytes) {
    if (!has(name + "_norm")) return graph_.result(bytes, {projected, positions()});
    const Tensor normalised =
        graph_.in_place({graph_.result(bytes, {projected}), weight(name + "_norm")});
    return graph_.in_place({normalised, positions()});
  }

  Tensor mask(bool windowed) {
    if (const auto made = masks_.find(windowed); made != masks_.end()) return made->second;
    const std::int64_t bytes = floats(cells(windowed));
    const Tensor given = graph_.input(bytes);
    return masks_[windowed] = settings_.flash_attention ? graph_.result(bytes / 2, {given}) : given;
  }

  /// Writes the keys, and any values, to the cache, and attends to that.
  Tensor attend(Tensor queries, Tensor new_keys, std::optional<Tensor> new_values,
                const LayerCache& layer) {
    Tensor keys = GgmlGraph::resident;
    Tensor values = GgmlGraph::resident;
    if (on_host_) {
      graph_.result(0, {new_keys, new_values.value_or(GgmlGraph::resident)});
      graph_.start_split();
      if (settings_.flash_attention) mask(layer.windowed);
      keys = graph_.input(layer.key_bytes);
      // Latent attention's values are a view of its keys, and a view is copied by itself.
      values = graph_.input(layer.value_bytes > 0 ? layer.value_bytes : layer.key_bytes);
    } else {
      const std::string cache = layer.windowed ? "window " : "";
      graph_.result(0, {new_keys, shared_input(cache + "keys", floats(2))});
      if (new_values) {
        graph_.result(
            0, {*new_values, shared_input(cache + "values", value_index_bytes(layer.windowed))});
      }
    }
    const std::int64_t heads = setting("attention.head_count");
    const std::int64_t bytes = floats(layer.value_length, heads);
    if (settings_.flash_attention) {
      const Tensor visible = mask(layer.windowed);
      return graph_.result(bytes, {queries, keys, values, visible, weight("attn_sinks")});
    }
    Tensor scores = graph_.result(floats(cells(layer.windowed), heads), {keys, queries});
    scores = graph_.in_place({scores, weight("attn_sinks"), mask(layer.windowed)});
    return graph_.result(bytes, {graph_.result(bytes, {values, scores})});
  }

  Tensor latent_attention(Tensor x, const LayerCache& layer) {
    const std::int64_t heads = setting("attention.head_count");
    const Tensor queries =
        has("attn_q") ? times("attn_q", x) : times("attn_q_b", times("attn_q_a", x));
    const Tensor absorbed = times("attn_k_b", queries, heads);
    const std::int64_t rotating = setting("rope.dimension_count");
    const Tensor turned = graph_.result(floats(rotating, heads), {queries, positions()});
    const Tensor whole = graph_.result(floats(layer.key_length, heads), {absorbed, turned});
    const Tensor latent = times("attn_kv_a_mqa", x);
    const Tensor compressed = graph_.result(floats(layer.value_length), {latent});
    const Tensor keys = graph_.result(floats(layer.key_length),
                                      {graph_.in_place({compressed, weight("attn_kv_a_norm")}),
                                       graph_.result(floats(rotating), {latent, positions()})});
    const Tensor values = times("attn_v_b", attend(whole, keys, {}, layer), heads);
    return times("attn_output", graph_.result(graph_.bytes_of(values), {values}));
  }

  Tensor attention(Tensor x, const LayerCache& layer) {
    if (has("attn_k_b")) return latent_attention(x, layer);
    const std::int64_t query_bytes = floats(layer.key_length, setting("attention.head_count"));
    if (has("attn_qkv")) {
      const Tensor all = times("attn_qkv", x);
      const Tensor queries = rotated("attn_q", all, query_bytes);
      const std::int64_t key_bytes =
          std::max<std::int64_t>(graph_.bytes_of(all) - query_bytes, 0) / 2;
      return times("attn_output", attend(queries, rotated("attn_k", all, key_bytes), all, layer));
    }
    const Tensor projected = times("attn_q", x);
    // Some models project a gate along with the queries.
    const bool gated = graph_.bytes_of(projected) == 2 * query_bytes;
    const Tensor queries = rotated("attn_q", projected, query_bytes);
    // The values come before the keys, unless the model has a window.
    std::optional<Tensor> values;
    if (cache_.window == 0) values = times("attn_v", x);
    const Tensor plain_keys = times("attn_k", x);
    const Tensor keys = rotated("attn_k", plain_keys, graph_.bytes_of(plain_keys));
    if (!values) values = times("attn_v", x);
    Tensor attended = attend(queries, keys, values, layer);
    if (gated) attended = graph_.in_place({attended, graph_.result(query_bytes, {projected})});
    return times("attn_output", attended);
  }

  /// With one operator for the whole recurrence, which returns the new state after its output.
  Tensor recurrence(Tensor x, const LayerCache& layer) {
    if (has("shortconv.in_proj"))
      return times("shortconv.out_proj",
                   graph_.result(floats(hidden_), {times("shortconv.in_proj", x)}));
    const Tensor mixed = times(has("ssm_in") ? "ssm_in" : "attn_qkv", x);
    const Tensor history = graph_.result(graph_.bytes_of(mixed), {mixed});
    const Tensor state = graph_.result(layer.state_bytes, {});
    const Tensor convolved = graph_.result(graph_.bytes_of(mixed), {history});
    const std::int64_t bytes = floats(setting("ssm.inner_size"));
    const Tensor output = graph_.result(bytes + layer.state_bytes, {convolved, state});
    const Tensor normalised = graph_.result(bytes, {output});
    return times("ssm_out", graph_.in_place({normalised, times("attn_gate", x)}));
  }

  /// `kind` ends the weights' names.
  Tensor feed_forward(const std::string& kind, Tensor x, std::int64_t matrices = 1,
                      Tensor routes = GgmlGraph::resident) {
    const bool fused = has("ffn_gate_up" + kind);
    const bool gated = has("ffn_gate" + kind);
    const Tensor gate = gated ? times("ffn_gate" + kind, x, matrices, routes) : GgmlGraph::resident;
    const Tensor up = times((fused ? "ffn_gate_up" : "ffn_up") + kind, x, matrices, routes);
    // Without a gate of its own, `up` may hold one as its first half.
    const GgufTensor* down = gguf_.weight("ffn_down" + kind, layer_);
    const GgufTensor* first = gguf_.weight((fused ? "ffn_gate_up" : "ffn_up") + kind, layer_);
    const bool halved =
        down != nullptr && first != nullptr && first->elements == 2 * down->elements;
    const Tensor active = gated || halved
                              ? graph_.result(graph_.bytes_of(up) / (halved ? 2 : 1), {gate, up})
                              : graph_.in_place({up});
    return times("ffn_down" + kind, active, matrices, routes);
  }

  Tensor experts(Tensor x) {
    const std::int64_t used = setting("expert_used_count");
    const Tensor scores = times("ffn_gate_inp", x);
    const Tensor routes = graph_.result(graph_.bytes_of(scores), {scores});
    const Tensor chosen = graph_.result(floats(used), {scores, routes});
    const Tensor shares = graph_.result(floats(used), {chosen});
    const Tensor each = graph_.in_place({feed_forward("_exps", x, used, routes), shares});
    Tensor sum = graph_.result(floats(hidden_), {each});
    if (has("ffn_down_shexp")) sum = graph_.in_place({sum, feed_forward("_shexp", x)});
    return has("ffn_down") ? graph_.in_place({sum, feed_forward("", x)}) : sum;
  }

  Tensor block(Tensor x, const LayerCache& layer, bool last) {
    if (layer.state_bytes > 0 || layer.key_length > 0) {
      Tensor mixed = norm("attn_norm", x);
      mixed = layer.key_length > 0 ? attention(mixed, layer) : recurrence(mixed, layer);
      // The last block picks the rows that get logits, and there must be room for all.
      if (last) {
        const Tensor rows = graph_.input(floats(1));
        mixed = graph_.result(floats(hidden_), {mixed, rows});
        x = graph_.result(floats(hidden_), {x, rows});
      }
      if (has("ffn_norm")) mixed = norm("post_attention_norm", mixed);
      x = graph_.in_place({mixed, x});
    }
    if (!has("ffn_down") && !has("ffn_down_exps")) return x;
    const Tensor input = norm(has("ffn_norm") ? "ffn_norm" : "post_attention_norm", x);
    const Tensor output = has("ffn_down_exps") ? experts(input) : feed_forward("", input);
    // A sum overwrites its first source.
    if (gguf_.architecture() == "phi3") return graph_.in_place({x, output});
    return graph_.in_place({norm("post_ffw_norm", output), x});
  }

  const Gguf& gguf_;
  const CacheSettings& settings_;
  const LlamaCache& cache_;
  std::int64_t first_on_gpu_;
  std::int64_t hidden_;
  std::int64_t tokens_ = 0;
  GgmlGraph graph_;
  std::map<bool, Tensor> masks_;
  std::map<std::string, Tensor> inputs_;
  /// Unset for the output.
  std::optional<std::int64_t> layer_;
  bool on_host_ = false;
};

}  // namespace

ComputeBuffers compute_buffers(const Gguf& gguf, const CacheSettings& settings,
                               const LlamaCache& cache, std::int64_t first_on_gpu) {
  return PromptPass(gguf, settings, cache, first_on_gpu).lay_out();
}

}  // namespace memprof::llama_cpp
