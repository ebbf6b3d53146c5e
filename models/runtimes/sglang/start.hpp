// SGLang's start by rule: what its fraction gives the pools, and whether the rest is enough.
#pragma once

#include "models/runtimes/pooled/start.hpp"
#include "models/runtimes/sglang/weights.hpp"

namespace memprof::sglang {

using pooled::Start;

Start start_by_rule(const Loaded& loaded, const Settings& settings, const Workload& workload,
                    const Gpu& gpu);

/// The largest --mem-fraction-static, in hundredths, that surely leaves room for its graphs and its
/// largest prefill step. 0 if none does.
double safe_fraction(const Loaded& loaded, const Settings& settings, const Workload& workload,
                     const Gpu& gpu);

}  // namespace memprof::sglang
