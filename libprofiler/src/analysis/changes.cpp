#include "analysis/changes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::int64_t large_chunk = 2048;
constexpr std::int64_t small_chunk = 512;
constexpr const char* always_so = "always so";

Change int4_weights() {
  return {.action = "INT4 weights",
          .flags = {"--dtype", "int4"},
          .apply = [](Workload& w) { w.dtype = Dtype::int4; },
          .transformers = "quantization_config=BitsAndBytesConfig(load_in_4bit=True)",
          .vllm = "an AWQ or GPTQ checkpoint",
          .harm = Harm::int4_weights};
}

Change static_cache() {
  return {.action = "a static KV cache",
          .flags = {"--kv-cache", "static"},
          .apply = [](Workload& w) { w.options.kv_cache = KvCache::preallocated; },
          .transformers = R"(cache_implementation="static")",
          .vllm = always_so};
}

Change last_logits() {
  return {.action = "logits for the last position only",
          .flags = {"--logits", "last"},
          .apply = [](Workload& w) { w.options.logits = Logits::last; },
          .transformers = "logits_to_keep=1",
          .vllm = "leave prompt_logprobs unset"};
}

Change fused_attention() {
  return {.action = "fused attention",
          .flags = {"--attention", "fused"},
          .apply = [](Workload& w) { w.options.attention = Attention::fused; },
          .transformers = R"(attn_implementation="sdpa")",
          .vllm = always_so};
}

Change repeated_heads() {
  return {.action = "repeated KV heads",
          .flags = {"--attention", "repeat-kv"},
          .apply = [](Workload& w) { w.options.attention = Attention::repeat_kv; },
          .transformers = "no setting; it repeats them only when it passes a mask",
          .vllm = "not needed"};
}

Change half_precision() {
  return {.action = "FP16",
          .flags = {"--dtype", "fp16"},
          .apply = [](Workload& w) { w.dtype = Dtype::fp16; },
          .transformers = "dtype=torch.float16",
          .vllm = "--dtype float16",
          .harm = Harm::fp16};
}

}  // namespace

bool fell_to_math(const Run& run) {
  return std::ranges::any_of(run.phases, [](const PhaseResult& phase) {
    return std::ranges::count(phase.attention_kernels, "math") > 0;
  });
}

Change int8_weights() {
  return {.action = "INT8 weights",
          .flags = {"--dtype", "int8"},
          .apply = [](Workload& w) { w.dtype = Dtype::int8; },
          .transformers = "quantization_config=BitsAndBytesConfig(load_in_8bit=True)",
          .vllm = "--quantization fp8_per_tensor, or a W8A16 checkpoint",
          .harm = Harm::int8_weights};
}

Change int8_cache() {
  return {.action = "an INT8 KV cache",
          .flags = {"--kv-dtype", "int8"},
          .apply = [](Workload& w) { w.options.kv_dtype = KvDtype::int8; },
          .transformers = R"(cache_implementation="quantized", cache_config={"backend": "fp8"})",
          .vllm = "--kv-cache-dtype fp8",
          .harm = Harm::int8_cache};
}

Change expandable_segments() {
  constexpr const char* variable = "PYTORCH_ALLOC_CONF=expandable_segments:True";
  return {.action = "expandable segments",
          .flags = {"--allocator", "expandable"},
          .apply = [](Workload& w) { w.options.allocator = Allocator::expandable; },
          .transformers = variable,
          .vllm = variable};
}

Change chunked_prefill(std::int64_t tokens, std::int64_t batch) {
  return {.action = fmt::format("prefill in steps of {} tokens", tokens),
          .flags = {"--prefill-chunk", std::to_string(tokens)},
          .apply = [tokens](Workload& w) { w.options.prefill_chunk = tokens; },
          // Transformers counts the tokens of one sequence.
          .transformers =
              fmt::format("prefill_chunk_size={}", std::max<std::int64_t>(1, tokens / batch)),
          .vllm = fmt::format("--max-num-batched-tokens {}", tokens)};
}

Change smaller_batch(std::int64_t batch) {
  return {.action = fmt::format("batch {}, with nothing else changed", batch),
          .flags = {"--batch", std::to_string(batch)},
          .apply = [batch](Workload& w) { w.batch = batch; },
          .transformers = fmt::format("{} prompts a call", batch),
          .vllm = fmt::format("--max-num-seqs {}", batch)};
}

Change shorter_context(std::int64_t context) {
  return {.action = fmt::format("context {}, with nothing else changed", context),
          .flags = {"--context", std::to_string(context)},
          .apply = [context](Workload& w) { w.context = context; },
          .transformers = fmt::format("max_length={}", context),
          .vllm = fmt::format("--max-model-len {}", context)};
}

Change more_gpus(std::int64_t degree) {
  return {
      .action = fmt::format("{} of these GPUs", degree),
      .flags = {"--tp", std::to_string(degree)},
      .apply = [degree](Workload& w) { w.options.tp = degree; },
      .transformers = fmt::format(
          "distributed_config=DistributedConfig(tp_size={0}) under torchrun --nproc-per-node {0}",
          degree),
      .vllm = fmt::format("--tensor-parallel-size {}", degree)};
}

std::vector<Change> changes_for(const Run& baseline, const Workload& workload) {
  const RunnerOptions options = workload.options.resolved();
  const Dtype dtype = workload.dtype;
  const bool math = fell_to_math(baseline);
  const bool wide = dtype == Dtype::fp32 || (math && dtype == Dtype::bf16);
  const bool repeat = math && options.attention == Attention::fused;
  const std::int64_t step = prefill_step_tokens(workload) * workload.batch;
  const std::int64_t chunk =
      std::max(workload.batch, step > 4 * large_chunk ? large_chunk : small_chunk);

  std::vector<Change> changes;
  const auto add = [&](bool applies, Change change) {
    if (applies) changes.push_back(std::move(change));
  };
  add(baseline.device.kind != DeviceKind::cpu && options.allocator != Allocator::expandable,
      expandable_segments());
  add(options.logits != Logits::last, last_logits());
  add(options.attention != Attention::fused, fused_attention());
  add(repeat, repeated_heads());
  add(wide, half_precision());
  add(options.kv_cache != KvCache::preallocated, static_cache());
  add(step > chunk, chunked_prefill(chunk, workload.batch));
  add(!is_quantized(dtype), int8_weights());
  add(options.kv_dtype == KvDtype::model, int8_cache());
  add(dtype != Dtype::int4, int4_weights());
  return changes;
}

Change combined(std::span<const Change> changes) {
  Change all;
  const auto append = [](std::string& list, const std::string& item, const char* separator) {
    list += (list.empty() ? "" : separator) + item;
  };
  for (const Change& change : changes) {
    append(all.action, change.action, " + ");
    append(all.transformers, change.transformers, "; ");
    if (changes.size() == 1 || change.vllm != always_so) append(all.vllm, change.vllm, "; ");
    all.flags.insert(all.flags.end(), change.flags.begin(), change.flags.end());
    all.harm = std::max(all.harm, change.harm);
  }
  all.apply = [parts = std::vector(changes.begin(), changes.end())](Workload& workload) {
    for (const Change& part : parts) part.apply(workload);
  };
  return all;
}

Workload changed(Workload workload, const Change& change) {
  change.apply(workload);
  return workload;
}

Recommendation recommend(const Change& change, const Run& baseline) {
  return {.action = change.action,
          .flags = change.flags,
          .baseline_run = baseline.id,
          .lossy = change.harm != Harm::none,
          .settings = {{"transformers", change.transformers}, {"vllm", change.vllm}}};
}

}  // namespace memprof
