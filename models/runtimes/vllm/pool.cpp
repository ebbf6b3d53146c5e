#include "models/runtimes/vllm/pool.hpp"

#include <algorithm>
#include <map>

#include "base/units.hpp"

namespace memprof::vllm {
namespace {

/// MambaManager's pages for a state, with the prefix cache.
constexpr std::int64_t cached_state_pages = 3;
/// Beside states, a latent's pages are in steps of this (Platform._align_hybrid_block_size).
constexpr std::int64_t hybrid_latent_block_tokens = 128;
/// MiniMax-M3's kernels take a page for each block that its index picks.
constexpr std::int64_t picked_block_tokens = 128;

/// DeepSeek-V4's pages: their alignment, and their tokens for pooled entries, for the window, and
/// for the tokens that wait to be pooled, with an index and without (CompressorStateCache).
constexpr std::int64_t pooled_page_alignment = 576;
constexpr std::int64_t pooled_block_tokens = 256;
constexpr std::int64_t pooled_window_block_tokens = 64;
constexpr std::int64_t indexed_pending_block_tokens = 4;
constexpr std::int64_t pending_block_tokens = 8;

/// How many layers have each.
using Kinds = std::map<CacheLayout, std::int64_t>;

/// One user's needs, as each manager's max_admission_blocks.
struct User {
  std::int64_t context;
  std::int64_t in_flight;

  /// A window is held beside the tokens in flight, and need not start at a page's edge.
  std::int64_t pages(std::int64_t window, std::int64_t page_tokens, bool chunked = false) const {
    if (window == 0) return divide_up(context, page_tokens);
    if (chunked) return divide_up(std::min(window + in_flight, context), page_tokens);
    return divide_up(std::min(window - 1 + in_flight, context), page_tokens) + 1;
  }
};

/// Layers whose pages are alike, and are taken and given back together.
struct Bucket {
  std::int64_t layers = 0;
  std::int64_t page_bytes = 0;
  std::int64_t pages_a_user = 0;
};

/// As _approximate_gcd: the largest size of group, from `least`, that pads the fewest layers.
std::int64_t least_padding_group(const std::vector<Bucket>& buckets, std::int64_t least) {
  const auto padding = [&](std::int64_t size) {
    std::int64_t padded = 0;
    for (const Bucket& bucket : buckets) padded += round_up(bucket.layers, size) - bucket.layers;
    return padded;
  };
  std::int64_t best = least;
  for (std::int64_t size = least; size <= std::ranges::max(buckets, {}, &Bucket::layers).layers;
       ++size) {
    if (padding(size) <= padding(best)) best = size;
  }
  return best;
}

/// As _get_packed_kv_cache_groups. Pages keep their own sizes, and a block holds any group's: all
/// the layers' pooled entries, some layers' windows, or some layers' pending tokens.
Paging packed_paging(const Kinds& kinds, const User& user) {
  const auto page = [](std::int64_t bytes) { return round_up(bytes, pooled_page_alignment); };
  const CacheLayout& any = kinds.begin()->first;
  std::vector<Bucket> buckets = {
      {.page_bytes = page(pooled_window_block_tokens * any.token_bytes),
       .pages_a_user = user.pages(any.window, pooled_window_block_tokens)}};
  Paging paging{.block_tokens = pooled_block_tokens,
                .blocks_a_user = user.pages(0, pooled_block_tokens)};
  std::int64_t indexed_layers = 1;
  for (const auto& [cache, layers] : kinds) {
    buckets[0].layers += layers;
    if (cache.pooled_tokens == 0) continue;
    const std::int64_t entries = pooled_block_tokens / cache.pooled_tokens;
    paging.block_bytes +=
        layers * (page(entries * cache.token_bytes) + page(entries * cache.index_bytes));
    if (cache.index_bytes > 0) indexed_layers = layers;
    const std::int64_t tokens =
        cache.index_bytes > 0 ? indexed_pending_block_tokens : pending_block_tokens;
    buckets.push_back(
        {.layers = layers,
         .page_bytes = page(tokens * (cache.pending_bytes - cache.pending_index_bytes)) +
                       page(tokens * cache.pending_index_bytes),
         .pages_a_user = user.pages(cache.pending_tokens, tokens)});
  }
  const std::int64_t size = least_padding_group(buckets, indexed_layers);
  for (const Bucket& bucket : buckets) {
    const std::int64_t groups = divide_up(bucket.layers, size);
    paging.block_bytes =
        std::max(paging.block_bytes, divide_up(bucket.layers, groups) * bucket.page_bytes);
    paging.blocks_a_user += groups * bucket.pages_a_user;
  }
  return paging;
}

/// As can_share_block_table: layers that hold the same tokens are one group, whatever their widths.
std::optional<Paging> shared_paging(const Kinds& kinds, const User& user, std::int64_t tokens) {
  const CacheLayout& first = kinds.begin()->first;
  Paging paging{.block_tokens = tokens,
                .blocks_a_user = user.pages(first.window, tokens, first.chunked)};
  for (const auto& [cache, layers] : kinds) {
    if (cache.state_bytes() > 0 || cache.window != first.window) return std::nullopt;
    paging.block_bytes += layers * tokens * cache.token_bytes;
  }
  return paging;
}

/// As _get_kv_cache_groups_uniform_page_size. Every layer's page has one size: the widest layer's,
/// with enough tokens to hold any state, in whole steps of `step_tokens`.
Paging uniform_paging(const Kinds& kinds, const User& user, std::int64_t step_tokens,
                      std::int64_t state_pages) {
  std::int64_t widest = 1;
  std::int64_t state = 0;
  std::int64_t fewest = kinds.begin()->second;
  std::int64_t most = 0;
  for (const auto& [cache, layers] : kinds) {
    widest = std::max(widest, cache.token_bytes);
    state = std::max(state, cache.state_bytes());
    fewest = std::min(fewest, layers);
    most = std::max(most, layers);
  }
  const std::int64_t tokens =
      round_up(std::max<std::int64_t>(1, divide_up(state, widest)), step_tokens);
  const std::int64_t page = tokens * widest;
  // Groups have one size too, so a kind's last group is padded.
  const std::int64_t group = 2 * most < 3 * fewest ? most : fewest;

  Paging paging{.block_tokens = tokens, .block_bytes = group * page, .block_pages = group};
  for (const auto& [cache, layers] : kinds) {
    std::int64_t pages = state_pages;
    if (cache.state_bytes() == 0) {
      // A narrower layer's page takes more tokens only if it is then just full.
      const std::int64_t each = widest % cache.token_bytes == 0 ? page / cache.token_bytes : tokens;
      pages = user.pages(cache.window, each, cache.chunked);
    }
    paging.blocks_a_user += divide_up(layers, group) * pages;
  }
  return paging;
}

/// The tokens of a page, or their step where a page must hold a state.
std::int64_t step_tokens_of(const ModelSpec& model, const RunnerOptions& options) {
  const std::int64_t asked =
      counted_setting(options, "block-size").value_or(version_of(options).block_tokens);
  if (has_mixer<LinearAttentionSpec>(model) && has_mixer<LatentAttentionSpec>(model))
    return std::max(asked, hybrid_latent_block_tokens);
  const bool picks_blocks = std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    return attention != nullptr && attention->sparse.picked > 0;
  });
  return picks_blocks ? picked_block_tokens : asked;
}

}  // namespace

bool caches_prefixes(const ModelSpec& model, const RunnerOptions& options) {
  const std::string chosen = setting_of(options, "enable-prefix-caching");
  if (!chosen.empty()) return chosen == "true";
  return version_of(options).caches_recurrent_prefixes || !has_mixer<LinearAttentionSpec>(model);
}

// As get_kv_cache_groups.
Paging paging_of(const Shard& model, const Workload& workload) {
  const Version& version = version_of(workload.options);
  Kinds kinds;
  for (const LayerSpec& layer : model.share.layers) {
    CacheLayout cache = cache_layout(layer.mixer, model.float_bytes(), workload.options.kv_dtype);
    if (const auto* linear = std::get_if<LinearAttentionSpec>(&layer.mixer))
      cache.convolution_bytes += model.draft_tokens * linear->channels() * model.float_bytes();
    if (!cache.empty()) ++kinds[cache];
  }
  const User user{
      .context = workload.context,
      .in_flight = version.steps_in_flight * workload.options.prefill_chunk.value_or(0)};
  const std::int64_t tokens = step_tokens_of(model.share, workload.options);
  // A part of a model may have no cache, and still counts blocks.
  if (kinds.empty()) return {.block_tokens = tokens, .block_bytes = 1, .blocks_a_user = 1};
  if (std::ranges::any_of(kinds, [](const auto& kind) { return kind.first.pooled_tokens > 0; }))
    return packed_paging(kinds, user);
  if (const auto shared = shared_paging(kinds, user, tokens)) return *shared;
  const bool caches = caches_prefixes(model.share, workload.options);
  return uniform_paging(kinds, user, tokens,
                        (caches ? cached_state_pages : 1) + model.draft_tokens);
}

}  // namespace memprof::vllm
