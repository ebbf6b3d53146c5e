// SGLang's flags count GPUs, requests and tokens over all replicas of attention, and memprof's
// options count those of one.
#pragma once

#include "models/runtimes/options.hpp"

namespace memprof::sglang {

/// The prefill_chunk that stands for --chunked-prefill-size -1, here and in flags.json.
inline constexpr std::int64_t unchunked = 2147483647;

inline bool is_set(const RunnerOptions& options, const std::string& key) {
  return setting_of(options, key) == "true";
}

inline bool caches_e5m2(const RunnerOptions& options) {
  return setting_of(options, "kv-cache-dtype") == "fp8_e5m2";
}

/// Whether its `dp` replicas share their experts and MLPs. Otherwise each is a whole server.
bool shares_experts(const RunnerOptions& options);
/// The replicas that one --tp-size spans, and that size.
inline std::int64_t joined_replicas(const RunnerOptions& options) {
  return shares_experts(options) ? options.dp : 1;
}
inline std::int64_t tp_size(const RunnerOptions& options) {
  return options.tp * joined_replicas(options);
}

Dialect dialect();

}  // namespace memprof::sglang
