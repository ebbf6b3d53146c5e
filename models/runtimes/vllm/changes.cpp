// The changes to a vLLM server that advice tries.
#include <fmt/format.h>

#include "models/runtimes/vllm/model.hpp"
#include "models/runtimes/vllm/start.hpp"

namespace memprof::vllm {
namespace {

/// Fewer would save little more, and would cost throughput.
constexpr std::int64_t modest_sequences = 32;
constexpr std::int64_t modest_step_tokens = 2048;

}  // namespace

std::vector<Change> Model::changes(const Run& baseline) const {
  const Workload workload = baseline.workload.value_or(Workload{});
  const Gpu* gpu = predictor.card_of(baseline);
  if (gpu == nullptr || source.spec.layers.empty()) return {};
  Workload served = workload;
  served.options = with_defaults(workload, *gpu);
  const Pipeline pipeline = load_pipeline(source, draft, workload, *gpu);
  const Shard& shard = pipeline.whole;
  const Start start = start_by_rule(pipeline, served, *gpu);
  const RunnerOptions& used = start.options;

  std::vector<Change> changes;
  const auto add = [&](bool applies, Change change) {
    if (applies) changes.push_back(std::move(change));
  };
  const auto set = [](const char* action, const char* key, auto value) {
    return option_change(fmt::format(fmt::runtime(action), value), key, fmt::to_string(value));
  };
  add(!shard.refusal.empty(), {.action = "the checkpoint's own dtype and format",
                               .flags = {"--dtype", "auto"},
                               .apply = [dtype = usual_dtype()](Workload& w) {
                                 w.dtype = dtype;
                                 w.options.settings.erase("dtype");
                                 w.options.settings.erase("quantization");
                               }});
  add(!shard.refusal.empty() && used.kv_dtype == KvDtype::fp8,
      option_change("a 16-bit KV cache", "kv_dtype", "auto"));
  add(max_model_len(workload) > workload.context, trimmed_length(workload.context));
  add(start.largest_utilization > 0 && start.largest_utilization != used.gpu_memory_utilization,
      set("{} of the card", "gpu_memory_utilization", start.largest_utilization));
  const std::int64_t users = divide_up(workload.batch, used.dp);
  const std::int64_t sequences =
      std::max(users, std::min(modest_sequences, start.most_sequences.value_or(modest_sequences)));
  add(sequences < used.max_num_seqs || users > used.max_num_seqs,
      set("at most {} sequences at once", "max_num_seqs", sequences));
  const std::int64_t step = std::max({modest_step_tokens, users, used.max_num_seqs.value_or(0)});
  add(step < used.prefill_chunk ||
          std::max(users, used.max_num_seqs.value_or(0)) > used.prefill_chunk,
      set("steps of {} tokens", "prefill_chunk", step));
  add(!used.enforce_eager.value_or(false),
      option_change("no CUDA graphs, which slows decode", "enforce_eager", ""));
  add(!is_quantized(shard.dtype), dtype_change("FP8 weights", Dtype::fp8, Harm::weights_8bit));
  add(used.kv_dtype == KvDtype::model &&
          why_no_fp8_cache(source.spec, used, gpu->compute_capability).empty(),
      option_change("an FP8 KV cache", "kv_dtype", "fp8", Harm::cache_8bit));
  add(!is_quantized(shard.dtype),
      dtype_change("a 4-bit AWQ or GPTQ checkpoint", Dtype::int4, Harm::weights_4bit));
  return changes;
}

}  // namespace memprof::vllm
