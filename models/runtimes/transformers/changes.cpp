// The changes that advice tries, each with its setting in Transformers and in vLLM.
// test_advice_is_real.py tries those for Transformers in the library.
#include <fmt/format.h>

#include "analysis/advice.hpp"
#include "models/runtimes/transformers/model.hpp"
#include "models/runtimes/vllm/weights.hpp"
#include "profile/runs.hpp"

namespace memprof::transformers {
namespace {

constexpr std::int64_t large_chunk = 2048;
constexpr std::int64_t small_chunk = 512;

Change with_settings(Change change, std::string in_transformers, std::string in_vllm) {
  change.settings = {{"transformers", std::move(in_transformers)}, {"vllm", std::move(in_vllm)}};
  return change;
}

Change narrow_weights(const ModelSpec& model, int bits, const char* in_vllm) {
  Change change =
      dtype_change(fmt::format("INT{} weights", bits), bits == 4 ? Dtype::int4 : Dtype::int8,
                   bits == 4 ? Harm::weights_4bit : Harm::weights_8bit);
  if (model.stored)
    return with_settings(
        change, "no setting for a quantised checkpoint; load one that has fewer bits", in_vllm);
  if (has_experts(model))
    return with_settings(change, "no setting converts fused experts; load a quantised checkpoint",
                         in_vllm);
  change.has_other_kernels = true;
  return with_settings(
      change, fmt::format("quantization_config=BitsAndBytesConfig(load_in_{}bit=True)", bits),
      in_vllm);
}

Change half_precision(const ModelSpec& model) {
  const bool overflows = overflows_in_fp16(model);
  return with_settings(dtype_change(overflows ? "FP16, in which this family overflows" : "FP16",
                                    Dtype::fp16, overflows ? Harm::overflow : Harm::fp16),
                       "dtype=torch.float16", overflows ? "it refuses that" : "--dtype float16");
}

Change int8_cache(const ModelSpec& model, const Device& device) {
  const bool is_mixed = sliding_window(model) || has_mixer<LinearAttentionSpec>(model);
  const bool vllm_lacks_it = device.compute_capability &&
                             !vllm::why_no_fp8_cache(model, {}, *device.compute_capability).empty();
  return with_settings(
      option_change("an INT8 KV cache", "kv_dtype", "int8", Harm::cache_8bit),
      is_mixed ? "no setting, since its quantised cache needs full attention in every layer"
               : R"(cache_implementation="quantized", cache_config={"backend": "fp8"})",
      vllm_lacks_it ? "no setting on this card" : "--kv-cache-dtype fp8");
}

Change chunked_prefill(std::int64_t tokens, std::int64_t batch) {
  // Transformers counts the tokens of one sequence.
  return with_settings(
      option_change(fmt::format("prefill in steps of {} tokens", tokens), "prefill_chunk",
                    std::to_string(tokens)),
      fmt::format("prefill_chunk_size={}", std::max<std::int64_t>(1, tokens / batch)),
      fmt::format("--max-num-batched-tokens {}", tokens));
}

}  // namespace

std::vector<Change> Model::changes(const Run& baseline) const {
  const ModelSpec& model = known();
  const Workload workload = baseline.workload.value_or(Workload{});
  const RunnerOptions& options = workload.options;
  const Dtype dtype = workload.dtype;
  const bool math = fell_to_math(baseline);
  const std::int64_t step = prefill_step_tokens(workload) * workload.batch;
  const std::int64_t chunk =
      std::max(workload.batch, step > 4 * large_chunk ? large_chunk : small_chunk);

  std::vector<Change> changes;
  const auto add = [&](bool applies, Change change, bool needs_partner = false) {
    if (applies) changes.emplace_back(std::move(change)).needs_partner = needs_partner;
  };
  add(baseline.device.kind != DeviceKind::cpu && options.allocator != Allocator::expandable,
      with_settings(option_change("expandable segments", "allocator", "expandable"),
                    expandable_segments_variable, expandable_segments_variable));
  add(options.logits != Logits::last,
      with_settings(option_change("logits for the last position only", "logits", "last"),
                    "logits_to_keep=1", "leave prompt_logprobs unset"));
  add(options.attention != Attention::fused,
      with_settings(option_change("fused attention", "attention", "fused"),
                    attention_used(model, {}) == Attention::eager
                        ? "no setting, since this model's attention is eager there"
                        : R"(attn_implementation="sdpa")",
                    always_so));
  // These two may leave the math kernel only together.
  add(math && options.attention == Attention::fused && !installed,
      with_settings(option_change("repeated KV heads", "attention", "repeat-kv"),
                    "no setting; it repeats them only when it passes a mask", "not needed"),
      true);
  add(dtype == Dtype::fp32 || (math && dtype == Dtype::bf16), half_precision(model), true);
  add(options.kv_cache != KvCache::preallocated,
      with_settings(option_change("a static KV cache", "kv_cache", "static"),
                    R"(cache_implementation="static")", always_so));
  add(step > chunk, chunked_prefill(chunk, workload.batch));
  add(!is_quantized(dtype),
      narrow_weights(model, 8, "--quantization fp8_per_tensor, or a W8A16 checkpoint"));
  add(options.kv_dtype == KvDtype::model && !installed, int8_cache(model, baseline.device));
  add(dtype != Dtype::int4, narrow_weights(model, 4, "an AWQ or GPTQ checkpoint"));
  return changes;
}

Change Model::resized(Axis axis, std::int64_t value) const {
  const auto with = [&](const char* in_transformers, const char* in_vllm) {
    return with_settings(LoadedModel::resized(axis, value),
                         fmt::format(fmt::runtime(in_transformers), value),
                         fmt::format("{} {}", in_vllm, value));
  };
  if (axis == Axis::batch) return with("{} prompts a call", "--max-num-seqs");
  if (axis == Axis::context) return with("max_length={}", "--max-model-len");
  return with(
      "distributed_config=DistributedConfig(tp_size={0}) under torchrun --nproc-per-node {0}",
      "--tensor-parallel-size");
}

}  // namespace memprof::transformers
