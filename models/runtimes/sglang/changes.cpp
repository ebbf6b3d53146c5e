// The changes to an SGLang server that advice tries.
#include <fmt/format.h>

#include "models/runtimes/sglang/model.hpp"
#include "models/runtimes/sglang/pools.hpp"
#include "models/runtimes/sglang/start.hpp"

namespace memprof::sglang {
namespace {

/// Fewer would save little more, and would cost throughput.
constexpr std::int64_t modest_requests = 32;
constexpr std::int64_t modest_step_tokens = 2048;

}  // namespace

std::vector<Change> Model::changes(const Run& baseline) const {
  const Workload workload = baseline.workload.value_or(Workload{});
  const Gpu* gpu = predictor.card_of(baseline);
  if (gpu == nullptr || source.spec.layers.empty()) return {};
  const RunnerOptions& options = workload.options;
  const Loaded loaded = load(source, draft, workload, *gpu);
  const Settings settings = resolve(loaded.whole, image_factor_, workload, *gpu);
  const Start start = start_by_rule(loaded, settings, workload, *gpu);

  std::vector<Change> changes;
  const auto add = [&](bool applies, Change change) {
    if (applies) changes.push_back(std::move(change));
  };
  const auto set = [](const char* action, const char* key, auto value) {
    return option_change(fmt::format(fmt::runtime(action), value), key, fmt::to_string(value));
  };
  const double safe = safe_fraction(loaded, settings, workload, *gpu);
  add(safe > 0 && safe != settings.fraction,
      set("--mem-fraction-static {}, the most that is safe", "gpu_memory_utilization", safe));
  const std::int64_t users = divide_up(workload.batch, options.dp);
  const std::int64_t requests = std::max(users, modest_requests);
  add(requests < start.options.max_num_seqs || users > start.options.max_num_seqs,
      set(options.dp > 1 ? "at most {} requests at once in each replica"
                         : "at most {} requests at once",
          "max_num_seqs", requests));
  add(settings.length > workload.context, trimmed_length(workload.context));
  add(settings.step_tokens > modest_step_tokens,
      set("prefill steps of {} tokens", "prefill_chunk", modest_step_tokens));
  // With no prefix cache, these pools hold only what the running requests need.
  const bool keeps_prefixes = !is_set(options, "disable-radix-cache");
  const Pools pools = divide_budget(start.pool_bytes, loaded, settings, workload);
  add(keeps_prefixes && (has_mixer<LinearAttentionSpec>(loaded.whole) || pools.window_tokens > 0),
      {.action = fmt::format("no prefix cache, and at most {} requests at once", users),
       .flags = {"--disable-radix-cache"},
       .apply = [users](Workload& w) {
         w.options.settings["disable-radix-cache"] = "true";
         w.options.max_num_seqs = users;
       }});
  add(!options.enforce_eager.value_or(false),
      option_change("no CUDA graphs, which slows decode", "enforce_eager", ""));
  add(!is_quantized(loaded.dtype), dtype_change("FP8 weights", Dtype::fp8, Harm::weights_8bit));
  add(settings.kv_dtype == KvDtype::model,
      option_change("an FP8 KV cache", "kv_dtype", "fp8", Harm::cache_8bit));
  add(!is_quantized(loaded.dtype),
      dtype_change("a 4-bit AWQ or GPTQ checkpoint", Dtype::int4, Harm::weights_4bit));
  return changes;
}

}  // namespace memprof::sglang
