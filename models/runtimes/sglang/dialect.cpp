#include "models/runtimes/sglang/dialect.hpp"

#include <fmt/format.h>

#include "models/runtimes/sglang/versions.hpp"

namespace memprof::sglang {
namespace {

constexpr std::int64_t most_ranks = 1024;
constexpr const char* cache_dtype = "kv-cache-dtype";
constexpr const char* usual_fp8 = "fp8_e4m3";

std::int64_t degree(RunnerOptions& options, const std::string& key) {
  const std::int64_t value = counted_setting(options, key).value_or(1);
  check_range("--" + key, value, 1, most_ranks);
  if (value == 1) options.settings.erase(key);
  return value;
}

void check_divides(const char* flag, std::int64_t value, std::int64_t gpus) {
  if (gpus % value != 0)
    throw InputError(fmt::format("{} {} must divide --tp-size {}", flag, value, gpus));
}

// As handle_deprecated_dp_attention and handle_data_parallelism. The settings keep the spelling.
void read(RunnerOptions& options) {
  auto& settings = options.settings;
  const std::int64_t gpus = options.tp;
  const std::int64_t replicas = degree(options, "dp-size");
  const std::int64_t attentions = degree(options, "attn-dp-size");
  const std::int64_t dealt = degree(options, "ep-size");
  if (replicas > 1 && attentions > 1)
    throw InputError("SGLang takes --dp-size or --attn-dp-size, and not both");
  options.dp = std::max(replicas, attentions);
  const std::int64_t joined = joined_replicas(options);
  check_divides(attentions > 1 ? "--attn-dp-size" : "--dp-size", joined, gpus);
  check_divides("--ep-size", dealt, gpus);
  options.tp /= joined;
  options.ep = dealt > 1;
  if (dealt == gpus) settings.erase("ep-size");
  for (auto* total : {&options.max_num_seqs, &options.prefill_chunk}) {
    const std::int64_t given = total->value_or(0);
    if (given > 0 && given != unchunked) *total = std::max<std::int64_t>(1, given / joined);
  }
  if (settings.contains(cache_dtype)) options.kv_dtype = KvDtype::fp8;
  if (setting_of(options, cache_dtype) == usual_fp8) settings.erase(cache_dtype);
  if (is_set(options, "disable-decode-cuda-graph") && is_set(options, "disable-prefill-cuda-graph"))
    options.enforce_eager = true;
}

void write(RunnerOptions& options) {
  auto& settings = options.settings;
  const Version& version = version_of(options);
  const std::int64_t joined = joined_replicas(options);
  if (joined > 1 && !settings.contains("dp-size") && !settings.contains("attn-dp-size")) {
    settings[version.has_attn_dp_size ? "attn-dp-size" : "dp-size"] = std::to_string(joined);
    if (!version.has_attn_dp_size) settings["enable-dp-attention"] = "true";
  }
  options.tp *= joined;
  if (options.ep) settings.emplace("ep-size", std::to_string(options.tp));
  for (auto* total : {&options.max_num_seqs, &options.prefill_chunk}) {
    if (*total && *total != unchunked) **total *= joined;
  }
  if (options.kv_dtype == KvDtype::fp8) settings.emplace(cache_dtype, usual_fp8);
  // 1.0 has no --disable-cuda-graph.
  if (version.names_phases && std::exchange(options.enforce_eager, std::nullopt).value_or(false))
    settings["disable-decode-cuda-graph"] = settings["disable-prefill-cuda-graph"] = "true";
}

}  // namespace

bool shares_experts(const RunnerOptions& options) {
  return options.dp > 1 &&
         (!options.settings.contains("dp-size") || is_set(options, "enable-dp-attention"));
}

Dialect dialect() { return {.read = read, .write = write}; }

}  // namespace memprof::sglang
