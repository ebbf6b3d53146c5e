#include "models/runtimes/vllm/pool.hpp"

#include <algorithm>
#include <map>

#include "base/units.hpp"

namespace memprof::vllm {
namespace {

/// MambaManager's pages for a state, with the prefix cache.
constexpr std::int64_t cached_state_pages = 3;

}  // namespace

// As get_kv_cache_groups, and each KVCacheSpec's max_memory_usage_bytes.
Paging paging_of(const Shard& model, const Workload& workload) {
  const Version& version = version_of(workload.options);
  std::map<CacheLayout, std::int64_t> kinds;
  for (const LayerSpec& layer : model.share.layers)
    ++kinds[cache_layout(layer.mixer, model.float_bytes(), workload.options.kv_dtype)];

  // Every layer's page has one size: the widest layer's, with enough tokens to hold any state.
  std::int64_t widest = 1;
  std::int64_t state = 0;
  std::int64_t fewest = std::ssize(model.share.layers);
  std::int64_t most = 0;
  for (const auto& [cache, layers] : kinds) {
    widest = std::max(widest, cache.token_bytes);
    state = std::max(state, cache.state_bytes());
    fewest = std::min(fewest, layers);
    most = std::max(most, layers);
  }
  const std::int64_t tokens =
      round_up(std::max<std::int64_t>(1, divide_up(state, widest)),
               counted_setting(workload.options, "block-size").value_or(version.block_tokens));
  const std::int64_t page = tokens * widest;
  // Groups have one size too, so a kind's last group is padded.
  const std::int64_t group = 2 * most < 3 * fewest ? most : fewest;

  Paging paging{.block_tokens = tokens, .block_bytes = group * page};
  const std::int64_t in_flight =
      version.steps_in_flight * workload.options.prefill_chunk.value_or(0);
  for (const auto& [cache, layers] : kinds) {
    std::int64_t pages = version.caches_recurrent_prefixes ? cached_state_pages : 1;
    if (cache.state_bytes() == 0) {
      const std::int64_t each = page % cache.token_bytes == 0 ? page / cache.token_bytes : tokens;
      // A window is held beside the tokens in flight, and need not start at a page's edge.
      pages = cache.window == 0
                  ? divide_up(workload.context, each)
                  : divide_up(std::min(cache.window - 1 + in_flight, workload.context), each) + 1;
    }
    paging.blocks_a_user += divide_up(layers, group) * pages;
  }
  return paging;
}

}  // namespace memprof::vllm
