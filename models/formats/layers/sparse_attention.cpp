#include "models/formats/layers/sparse_attention.hpp"

#include "base/json_fields.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

/// The two sizes of pool that DeepSeek-V4's kernels have. The smaller has an index.
constexpr std::int64_t indexed_pool_tokens = 4;
constexpr std::int64_t large_pool_tokens = 128;

/// As vLLM's compute_skip_topk_layers.
bool has_own_index(const Settings& s, std::int64_t layer) {
  if (const auto listed = s.marks("indexed", layer)) return *listed;
  if (const char* key = "index_topk_pattern"; s.given(key)) {
    const auto pattern = from_json_value<std::string>(s.value(key), key);
    return layer >= std::ssize(pattern) || pattern[layer] != 'S';
  }
  const std::int64_t past = layer + 1 - s.amount("index_skip_topk_offset", most_layers);
  return past <= 0 || past % s.count("index_topk_freq", most_layers) == 0;
}

/// DeepSeek's lightning indexer, but for its keys. Its queries come from the queries' latent.
void add_indexer(const Modules& in, std::int64_t hidden, SparseSpec& sparse, LayerSpec& layer) {
  const Settings& s = in.settings;
  sparse.index_heads = s.count("index_n_heads", most_heads);
  sparse.index_dim = s.count("index_head_dim", largest_head);
  sparse.fp8_index = true;
  layer.whole_extras.push_back(in.linear("wq_b", sparse.index_heads * sparse.index_dim,
                                         s.count("q_lora_rank", largest_latent), false));
  layer.whole_extras.push_back(in.plain("weights_proj", sparse.index_heads, hidden));
}

/// MiniMax's index picks whole blocks (vLLM's MiniMaxM3SparseAttention).
void add_block_index(const Modules& in, std::int64_t hidden, SparseSpec& sparse, LayerSpec& layer) {
  const Settings& s = in.settings;
  sparse = {.picked = s.count("index_topk_blocks", largest_context) *
                      s.count("index_block_size", largest_latent),
            .index_heads = s.count("index_n_heads", most_heads),
            .index_dim = s.count("index_head_dim", largest_head)};
  layer.split_extras.push_back(
      in.linear("index_q_proj", sparse.index_heads * sparse.index_dim, hidden, false));
  layer.whole_extras.push_back(in.linear("index_k_proj", sparse.index_dim, hidden, false));
  for (const char* name : {"index_q_norm.weight", "index_k_norm.weight"})
    layer.extra_tensors.push_back(in.tensor(name, {sparse.index_dim}));
}

/// vLLM's DeepseekCompressor, for entries of `dim` values.
void add_pooler(const Modules& in, std::int64_t hidden, std::int64_t dim, const SparseSpec& sparse,
                LayerSpec& layer) {
  const std::int64_t width = sparse.pooled_spans() * dim;
  for (const char* name : {"wkv", "wgate"})
    layer.whole_extras.push_back(in.plain(name, width, hidden));
  layer.extra_tensors.push_back(in.tensor("ape", {sparse.pooled_tokens, width}));
  layer.extra_tensors.push_back(in.tensor("norm.weight", {dim}));
}

/// 0 for a layer that has its window alone.
std::int64_t read_pooled_tokens(const Settings& s, std::int64_t layer) {
  const char* key = s.given("layer_types") ? "layer_types" : "compress_ratios";
  const Json& entry = s.of_layer(key, layer);
  if (entry.is_null()) throw InputError("compress_ratios is missing");
  if (entry == 0 || entry == "sliding_attention") return 0;
  if (entry == indexed_pool_tokens || entry == "compressed_sparse_attention")
    return indexed_pool_tokens;
  if (entry != large_pool_tokens && entry != "heavily_compressed_attention")
    refuse_unsupported(fmt::format("{} in {}", excerpt(entry), key));
  return large_pool_tokens;
}

}  // namespace

void read_index(const Modules& in, std::int64_t hidden, std::int64_t index, LayerSpec& layer) {
  const Settings& s = in.settings;
  if (s.has_default("index_topk_blocks") && s.marks("indexed", index).value_or(false))
    add_block_index(in, hidden, std::get<AttentionSpec>(layer.mixer).sparse, layer);
  if (!s.has_default("index_topk")) return;
  SparseSpec& sparse = std::get<LatentAttentionSpec>(layer.mixer).sparse;
  sparse.picked = s.count("index_topk", largest_context);
  if (!has_own_index(s, index)) return;
  const Modules indexer = in.under("indexer");
  add_indexer(indexer, hidden, sparse, layer);
  // Engines expand this one as they load it.
  layer.whole_extras.push_back(indexer.plain("wk", sparse.index_dim, hidden));
  for (const char* name : {"k_norm.weight", "k_norm.bias"})
    layer.extra_tensors.push_back(indexer.tensor(name, {sparse.index_dim}));
}

void read_pooled_attention(const Modules& in, std::int64_t hidden, std::int64_t index,
                           LayerSpec& layer) {
  const Settings& s = in.settings;
  LatentAttentionSpec a;
  a.heads = s.count("num_attention_heads", most_heads);
  a.window = s.count("sliding_window", largest_context);
  a.value_dim = s.count("head_dim", largest_head);
  a.rotated_dim = s.count("qk_rope_head_dim", a.value_dim - 1);
  a.latent_dim = a.plain_dim = a.value_dim - a.rotated_dim;
  a.output_groups = s.count("o_groups", a.heads);
  if (a.heads % a.output_groups != 0) {
    throw InputError(fmt::format("o_groups ({}) must divide num_attention_heads ({})",
                                 a.output_groups, a.heads));
  }
  const std::int64_t rank = s.count("q_lora_rank", largest_latent);
  const std::int64_t narrowed = a.output_groups * s.count("o_lora_rank", largest_latent);
  a.query_compression = in.linear("wq_a", rank, hidden, false);
  a.query_norm = in.norm("q_norm", rank);
  a.query = in.linear("wq_b", a.heads * a.value_dim, rank, false);
  a.compression = in.linear("wkv", a.value_dim, hidden, false);
  a.latent_norm = in.norm("kv_norm", a.value_dim);
  a.expansion = in.linear("wo_a", narrowed, a.heads / a.output_groups * a.value_dim, false);
  a.output = in.linear("wo_b", hidden, narrowed, false);
  layer.extra_tensors.push_back(in.tensor("attn_sink", {a.heads}));

  SparseSpec& sparse = a.sparse;
  sparse.pooled_tokens = read_pooled_tokens(s, index);
  a.rope = sparse.pooled_tokens > 0 ? 0 : 1;
  if (sparse.pooled_tokens == indexed_pool_tokens) {
    sparse.picked = s.count("index_topk", largest_context);
    add_indexer(in.under("indexer"), hidden, sparse, layer);
    add_pooler(in.under("indexer.compressor"), hidden, sparse.index_dim, sparse, layer);
  }
  if (sparse.pooled_tokens > 0)
    add_pooler(in.under("compressor"), hidden, a.value_dim, sparse, layer);
  layer.mixer = std::move(a);
}

}  // namespace memprof
