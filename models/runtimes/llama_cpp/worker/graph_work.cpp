#include "models/runtimes/llama_cpp/worker/graph_work.hpp"

#include <llama-context.h>
#include <llama-memory.h>

#include <cmath>

#include "models/runtimes/llama_cpp/worker/backend.hpp"
#include "models/runtimes/llama_cpp/worker/cuda_rules.hpp"

namespace memprof::llama_cpp {
namespace {

double bytes_of(const ggml_tensor& tensor) {
  return static_cast<double>(ggml_row_size(tensor.type, tensor.ne[0]) * ggml_nrows(&tensor));
}

bool is_cache(const ggml_tensor& tensor) {
  return std::string_view(tensor.name).find("cache_") != std::string_view::npos;
}

/// Of the experts, the share that a batch reaches if its tokens choose evenly. 1 for other weights.
double share_read(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT_ID) return 1;
  const ggml_tensor& choices = *node.src[2];
  return 1 -
         std::pow(1 - static_cast<double>(choices.ne[0]) / static_cast<double>(node.src[0]->ne[2]),
                  choices.ne[1]);
}

void add_operator(const ggml_tensor& node, Work& work) {
  const ggml_tensor& first = *node.src[0];
  const auto outputs = static_cast<double>(ggml_nelements(&node));
  const auto attention = [&](std::int64_t cells) -> Totals& {
    return work.by_cells[std::to_string(cells)];
  };
  ++work.fixed["operators"];
  if (node.op == GGML_OP_FLASH_ATTN_EXT) {
    const ggml_tensor &k = *node.src[1], &v = *node.src[2];
    attention(k.ne[1])["streamed_bytes"] +=
        bytes_of(k) + (v.view_src == k.view_src && is_cache(k) ? 0 : bytes_of(v));
    attention(k.ne[1])["attention_flops"] +=
        2 * static_cast<double>(ggml_nrows(&node) * k.ne[1] * (k.ne[0] + v.ne[0]));
  } else if (node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID) {
    // Without flash attention, scores are a product with the keys, and then with the values.
    const bool has_scores = node.src[1]->op == GGML_OP_SOFT_MAX;
    Totals& totals = is_cache(first) ? attention(first.ne[has_scores ? 0 : 1]) : work.fixed;
    totals["streamed_bytes"] += share_read(node) * bytes_of(first);
    totals["activation_bytes"] += bytes_of(node) + bytes_of(*node.src[1]);
    totals[is_cache(first)                 ? "attention_flops"
           : ggml_is_quantized(first.type) ? "quantised_flops"
                                           : "float_flops"] +=
        2 * outputs * static_cast<double>(first.ne[0]);
  } else if (!is_cache(node) && !is_cache(first)) {
    // Those that move a cache are left out, since this graph gives them every slot to move.
    const bool is_masked = node.op == GGML_OP_SOFT_MAX && node.src[1] != nullptr;
    (is_masked ? attention(node.ne[0]) : work.fixed)["activation_bytes"] += 2 * bytes_of(node);
  }
}

}  // namespace

std::set<const ggml_tensor*> add_graph(llama_context& context, std::int64_t tokens,
                                       Work Place::* work, Start& start) {
  const llama_memory_context_ptr full =
      context.get_memory() != nullptr ? context.get_memory()->init_full() : nullptr;
  ggml_cgraph* graph = context.graph_reserve(tokens, start.sequences,
                                             start.embeds ? tokens : start.sequences, full.get(),
                                             /*split_only=*/true);
  std::set<const ggml_tensor*> caches;
  std::set<const ggml_tensor*> copies;
  std::size_t last_place = start.places.size();
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    ggml_tensor& node = *ggml_graph_node(graph, i);
    for (const ggml_tensor* used : {node.view_src, node.src[0], node.src[1]}) {
      if (used != nullptr && used->op == GGML_OP_NONE && used->buffer != nullptr && is_cache(*used))
        caches.insert(used);
    }
    const bool is_view = node.op == GGML_OP_VIEW || node.op == GGML_OP_RESHAPE ||
                         node.op == GGML_OP_PERMUTE || node.op == GGML_OP_TRANSPOSE;
    if (is_view || node.src[0] == nullptr || ggml_is_empty(&node)) continue;
    const std::size_t index = place_of(
        ggml_backend_get_device(ggml_backend_sched_get_tensor_backend(context.get_sched(), &node)));
    Place& place = start.places[index];
    Work& done = place.*work;
    add_operator(node, done);
    if (std::exchange(last_place, index) != index) ++done.fixed["splits"];
    // The scheduler names its copy of another device's weight or cache DEVICE#NAME#N.
    for (const ggml_tensor* source : node.src) {
      const std::string_view name = source != nullptr ? source->name : "";
      if (source == nullptr || name.find('#') == name.npos || !copies.insert(source).second)
        continue;
      if (name.find(".weight") != name.npos)
        done.fixed["copied_bytes"] += share_read(node) * bytes_of(*source);
      if (is_cache(*source))
        done.by_cells[std::to_string(std::max(source->ne[0], source->ne[1]))]["copied_bytes"] +=
            bytes_of(*source);
    }
    start.has_flash_attention |= node.op == GGML_OP_FLASH_ATTN_EXT;
    if (index < cards().size() && (node.op == GGML_OP_MUL_MAT || node.op == GGML_OP_MUL_MAT_ID))
      place.buffers["scratch"] =
          std::max(place.buffers["scratch"], pool_bytes(cards()[index], node));
  }
  return caches;
}

}  // namespace memprof::llama_cpp
