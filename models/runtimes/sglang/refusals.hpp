// What keeps SGLang from serving a model, whatever its fraction of the card.
#pragma once

#include "models/runtimes/sglang/weights.hpp"

namespace memprof::sglang {

/// With what to change. Empty if nothing does. `free_bytes` is what the weights may take.
std::string why_unloadable(const Loaded& loaded, const Settings& settings,
                           const RunnerOptions& options, const Gpu& gpu, std::int64_t free_bytes);

}  // namespace memprof::sglang
