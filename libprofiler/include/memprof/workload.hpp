// What one run does with a model.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace memprof {

/// int8, int4 and fp8 are weight-only: activations, embeddings and the head stay in FP16. `stored`
/// is the format in the model's quantization_config, and runs on a virtual GPU only.
enum class Dtype : std::uint8_t { fp32, fp16, bf16, int8, int4, fp8, stored };

/// A named set of defaults for the other options.
enum class Runtime : std::uint8_t {
  transformers,  ///< `generate`: a dynamic cache, and the whole batch prefilled at once.
  server,        ///< A static cache, and 2048 tokens a prefill step.
  vllm,          ///< Its start: a profiling pass, and then a paged pool from the rest.
  llama_cpp,     ///< Its buffers for a GGUF file.
  other,         ///< The one that RunnerOptions::other_runtime names.
};

enum class KvCache : std::uint8_t { dynamic, preallocated };
/// `model` is the dtype of the activations. The last two are llama.cpp's.
enum class KvDtype : std::uint8_t { model, int8, fp8, q8_0, q4_0 };
enum class Attention : std::uint8_t { fused, repeat_kv, eager };
enum class Logits : std::uint8_t { last, all };
enum class Allocator : std::uint8_t { standard, expandable };

struct RunnerOptions {
  Runtime runtime = Runtime::transformers;
  /// Unset means the runtime's own.
  std::optional<KvCache> kv_cache;
  KvDtype kv_dtype = KvDtype::model;
  Attention attention = Attention::fused;
  Logits logits = Logits::last;
  /// Tokens a prefill step, over the whole batch. Unset means the runtime's own.
  std::optional<std::int64_t> prefill_chunk;
  Allocator allocator = Allocator::standard;
  /// The GPUs that share the model by tensor parallelism. Every figure is that of one of them.
  std::int64_t tp = 1;
  /// The runtime's release, as "5.9". Unset means the newest that memprof knows.
  std::optional<std::string> runtime_version;
  /// vLLM's own, where `prefill_chunk` is its max_num_batched_tokens. Unset means its default.
  std::optional<double> gpu_memory_utilization;
  std::optional<std::int64_t> max_num_seqs;
  std::optional<bool> enforce_eager;
  /// llama.cpp's own, where `prefill_chunk` is its ubatch. Unset means all.
  std::optional<std::int64_t> gpu_layers;
  std::string other_runtime;
  /// The rest of the engine's settings, under the names of its flags, as {"block-size", "32"}.
  std::map<std::string, std::string> settings;
  /// The stages of a pipeline, and the replicas of attention, each of `tp` GPUs.
  std::int64_t pp = 1;
  std::int64_t dp = 1;
  /// Whether whole experts are dealt out among the GPUs of a stage, and not each one sliced.
  bool ep = false;

  std::int64_t gpus() const { return tp * pp * dp; }

  /// These options with the runtime's defaults filled in.
  RunnerOptions resolved() const {
    struct Defaults {
      KvCache kv_cache;
      std::optional<std::int64_t> prefill_chunk;
      const char* version;
    };
    constexpr std::array<Defaults, 5> by_runtime = {
        {{KvCache::dynamic, std::nullopt, "5.27"},
         {KvCache::preallocated, 2048, nullptr},
         {KvCache::preallocated, std::nullopt, "0.36"},
         {KvCache::preallocated, 512, nullptr},
         {KvCache::preallocated, std::nullopt, nullptr}}};
    const Defaults& usual = by_runtime.at(static_cast<std::size_t>(runtime));
    RunnerOptions result = *this;
    if (!kv_cache) result.kv_cache = usual.kv_cache;
    if (!prefill_chunk) result.prefill_chunk = usual.prefill_chunk;
    if (!runtime_version && usual.version != nullptr) result.runtime_version = usual.version;
    if (!enforce_eager.value_or(false)) result.enforce_eager.reset();
    return result;
  }
  bool operator==(const RunnerOptions&) const = default;
};

struct Workload {
  Dtype dtype = Dtype::fp16;
  std::int64_t batch = 1;
  /// All the tokens that a sequence holds at the end.
  std::int64_t context = 0;
  /// Decode steps. Each adds one token.
  std::int64_t new_tokens = 0;
  RunnerOptions options;

  std::int64_t prompt_tokens() const { return context - new_tokens; }
  bool operator==(const Workload&) const = default;
};

}  // namespace memprof
