#include "models/runtimes/sglang/refusals.hpp"

#include <fmt/format.h>

#include "models/runtimes/vllm/weights.hpp"

namespace memprof::sglang {
namespace {

/// Their forward takes no pp_proxy_tensors.
constexpr const char* unpiped_families =
    "gpt2 gemma2 gemma3 granite phimoe qwen3_next llama4 muse_glimmer";

/// The get_min_capability of the format's class, for those that need more than Turing.
std::int64_t least_capability_of(const StoredFormat& format) {
  if (format.kind == "MXFP8") return vllm::blackwell;
  if (format.method == "modelopt" && format.kind == "FP8") return vllm::ada;
  return format.method == "fp8" || format.method == "mxfp4" || format.method == "modelopt"
             ? vllm::ampere
             : 0;
}

std::string why_format_is_refused(const ModelSpec& model, const StoredFormat& format,
                                  const RunnerOptions& options, const Gpu& gpu) {
  // ModelConfig._verify_quantization. A name such as awq_marlin only picks the format's kernel.
  if (const std::string asked = setting_of(options, "quantization");
      !asked.empty() && !asked.starts_with(format.method) && asked != "moe_wna16" &&
      !(asked == "fp8" && format.method == "modelopt"))
    return fmt::format("--quantization {} is not this checkpoint's format; leave it out", asked);
  // Marlin takes FP8 matrices on Ampere, but Fp8MoEMethod has only Triton, which has no E4M3 there.
  const std::int64_t least =
      format.method == "fp8" && has_experts(model) ? vllm::ada : least_capability_of(format);
  if (gpu.compute_capability >= least) return "";
  return fmt::format(
      "its kernels for this model in {} need compute capability {}.{}; choose a later --gpu",
      format.name, least / 10, least % 10);
}

std::string why_pipeline_is_refused(const Loaded& loaded, const RunnerOptions& options) {
  if (is_among(loaded.whole, unpiped_families) || loaded.whole.architecture == "gemma")
    return "it has no pipeline for this family; use --tp-size";
  // HybridSWAPoolConfigurator.
  if (has_window_pool(loaded.whole, options) &&
      !std::ranges::all_of(loaded.stages, [](const Stage& stage) {
        return sliding_window(stage.share).has_value();
      }))
    return "each stage needs a layer with a window; lower --pp-size";
  return "";
}

}  // namespace

std::string why_unloadable(const Loaded& loaded, const Settings& settings,
                           const RunnerOptions& options, const Gpu& gpu, std::int64_t free_bytes) {
  const ModelSpec& model = loaded.whole;
  // ModelConfig._derive_context_length.
  if (settings.length > model.max_context &&
      !is_set(options, "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"))
    return fmt::format("--context-length is past the model's limit of {}", model.max_context);
  if (gpu.compute_capability < vllm::hopper && has_sparse_latent(model))
    return "its kernels for sparse attention need compute capability 9.0; choose a later --gpu";
  if (model.stored) {
    std::string reason = why_format_is_refused(model, *model.stored, options, gpu);
    if (!reason.empty()) return reason;
  }
  if (settings.attention == "triton" && settings.kv_dtype == KvDtype::fp8 &&
      !caches_e5m2(options) && gpu.compute_capability < vllm::ada)
    return "Triton's attention has no E4M3 on this card; use --kv-cache-dtype fp8_e5m2";
  if (loaded.unquantised_bytes > free_bytes) {
    return fmt::format(
        "it loads all {} of 16-bit weights before it quantises them; use a checkpoint that is "
        "stored in FP8",
        format_size(loaded.unquantised_bytes));
  }
  return options.pp > 1 ? why_pipeline_is_refused(loaded, options) : "";
}

}  // namespace memprof::sglang
