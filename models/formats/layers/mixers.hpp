// Each layer's kind of attention, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// Sets the mixer of layer `index` of `layers`, and adds its extras.
void read_mixer(const Modules& in, std::int64_t hidden, std::int64_t index, std::int64_t layers,
                LayerSpec& layer);

/// With no window, and that many KV heads, or else the config's.
AttentionSpec read_full_attention(const Modules& in, std::int64_t hidden, std::int64_t index,
                                  std::optional<std::int64_t> kv_heads = std::nullopt);

/// Whether that layer of Gemma 4 attends to an earlier one's cache.
bool borrows_cache(const Settings& settings, std::int64_t index);

/// The width of the heads that RoPE turns, in whole or in part.
std::int64_t rope_head_dim(const Settings& settings);

/// The cap under `key` if the family has `trait`, or else 0.
double read_softcap(const Settings& settings, const char* trait, const char* key);

}  // namespace memprof
