// Each layer's kind of attention, from a config.
#pragma once

#include "models/formats/modules.hpp"

namespace memprof {

/// For layer `index` of `layers`.
MixerSpec read_mixer(const Modules& in, std::int64_t hidden, std::int64_t index,
                     std::int64_t layers);

/// The width of the heads that RoPE turns, in whole or in part.
std::int64_t rope_head_dim(const Settings& settings);

/// The cap under `key` if the family has `trait`, or else 0.
double read_softcap(const Settings& settings, const char* trait, const char* key);

}  // namespace memprof
