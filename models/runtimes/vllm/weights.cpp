#include "models/runtimes/vllm/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "models/footprint/footprint.hpp"
#include "models/footprint/layout.hpp"
#include "profile/names.hpp"

namespace memprof::vllm {
namespace {

/// FP8 is vLLM's own quantisation at load. The integers are those of the usual checkpoints.
void store_as_vllm(ModelSpec& share, Dtype dtype, Dtype floats) {
  Storage storage{.layout = Layout::fp8};
  share.stored = {.method = "fp8", .name = "FP8", .activations = floats};
  if (dtype == Dtype::int8) {
    storage = {.layout = Layout::compressed_bytes, .block_rows = 1};
    share.stored = {.name = "int-quantized W8A8", .activations = floats};
  } else if (dtype == Dtype::int4) {
    storage = {.layout = Layout::gptq, .bits = 4, .block_rows = 1, .block_columns = 128};
    share.stored = {.name = "4-bit GPTQ in groups of 128", .activations = floats};
  }
  store_layers_as(share, storage);
}

/// The kernels for MXFP4 need an expert's two sizes in whole tiles (Mxfp4MoEMethod).
constexpr std::int64_t mxfp4_width_tile = 128;
constexpr std::int64_t mxfp4_hidden_tile = 256;

void pad_mxfp4(MlpSpec& experts, std::int64_t count, std::int64_t hidden_tile) {
  const std::int64_t hidden = round_up(experts.output.rows / count, hidden_tile);
  const std::int64_t width = round_up(experts.output.columns, mxfp4_width_tile);
  for (LinearSpec& input : experts.inputs) {
    input.rows = input.rows / experts.output.columns * width;
    input.columns = hidden;
  }
  experts.output.rows = count * hidden;
  experts.output.columns = width;
}

std::int64_t loaded_bytes(const Shard& loaded, const Workload& workload, const Gpu& gpu) {
  const bool in_place =
      version_of(workload.options).has_runner_v2 && gpu.compute_capability == hopper;
  ModelSpec padded = loaded.share;
  for (LayerSpec& layer : padded.layers) {
    if (layer.experts && loaded.is_mxfp4(*layer.experts))
      pad_mxfp4(layer.experts->stacked, layer.experts->count, in_place ? 1 : mxfp4_hidden_tile);
  }
  std::int64_t floats = count_parameters(padded) + padded.vision_parameters;
  for (const LinearSpec* linear : linears_of(padded)) floats -= linear->rows * linear->columns;
  // Each kind of RoPE has a table of every position.
  for (const RopeSpec& rope : padded.ropes) {
    const std::int64_t positions =
        version_of(workload.options).has_runner_v2 ? max_model_len(workload) : rope.positions;
    floats += positions * 2 * std::ssize(rope.frequencies);
  }
  return std::llround(weight_bytes(padded, loaded.dtype)) + floats * loaded.float_bytes();
}

/// The get_min_capability of the format's class in vLLM, for those that need more than Turing.
std::int64_t least_capability_of(const StoredFormat& format, const Version& version) {
  const bool is_newer = version.has_runner_v2;
  if (format.method == "mxfp4" || format.method == "fbgemm_fp8") return ampere;
  if (format.method != "modelopt" || format.kind.ends_with("NVFP4")) return 0;
  if (format.kind == "MXFP8") return is_newer ? ampere : blackwell;
  const bool is_mixture = format.kind.empty();
  return !is_newer ? ada : is_mixture ? 0 : ampere;
}

std::string why_format_is_refused(const StoredFormat& format, const Version& version,
                                  const Gpu& gpu) {
  if (format.method == "bitsandbytes" && version.has_runner_v2)
    return "it does not load bitsandbytes' formats; use an AWQ, GPTQ or FP8 checkpoint";
  if (const std::int64_t least = least_capability_of(format, version);
      gpu.compute_capability < least) {
    return fmt::format("its kernels for {} need compute capability {}.{}; choose a later --gpu",
                       format.name, least / 10, least % 10);
  }
  // Each format's get_supported_act_dtypes.
  const bool takes_fp32 = format.method == "compressed-tensors" || format.method == "bitsandbytes";
  if ((format.activations == Dtype::fp32 && !takes_fp32) ||
      (format.activations == Dtype::fp16 && format.method == "mxfp4")) {
    return fmt::format(
        "its kernels for {} do not run in {}{}", format.name, name_of(format.activations),
        gpu.compute_capability < ampere ? "; choose a later --gpu" : "; use --dtype bf16");
  }
  return "";
}

/// Its unified_attention keeps tiles of 80 or 96 heads in shared memory, of which Turing has 64
/// KiB. No other back end takes such heads there.
bool has_heads_too_wide_for_turing(const Shard& loaded) {
  constexpr std::int64_t widest_head_bytes = 512;
  return std::ranges::any_of(loaded.share.layers, [&](const LayerSpec& layer) {
    const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
    return attention != nullptr && attention->head_dim * loaded.float_bytes() > widest_head_bytes;
  });
}

/// ModelConfig._verify_quantization. A name such as awq_marlin only picks the format's kernel.
bool names_format(std::string_view asked, const std::optional<StoredFormat>& format) {
  if (asked.starts_with("auto_")) asked.remove_prefix(asked.find('_') + 1);
  return asked.empty() || (format && asked.starts_with(format->method));
}

std::string why_unloadable(const Shard& loaded, const Workload& workload, const Gpu& gpu) {
  const ModelSpec& share = loaded.share;
  const RunnerOptions& options = workload.options;
  if (max_model_len(workload) > share.max_context &&
      setting_of(options, "VLLM_ALLOW_LONG_MAX_MODEL_LEN") != "true")
    return fmt::format("--max-model-len is past the model's limit of {}", share.max_context);
  if (const std::string asked = setting_of(options, "quantization");
      !names_format(asked, share.stored))
    return fmt::format("--quantization {} is not this checkpoint's format; leave it out", asked);
  // CudaPlatformBase.check_if_supports_dtype.
  if (gpu.compute_capability < ampere && setting_of(options, "dtype") == name_of(Dtype::bf16))
    return "this card has no BF16; leave out --dtype";
  if (overflows_in_fp16(share) && loaded.floats() == Dtype::fp16)
    return "it refuses FP16 for this family; leave out --dtype";
  if (loaded.dtype == Dtype::stored && share.stored) {
    std::string reason = why_format_is_refused(*share.stored, version_of(options), gpu);
    if (!reason.empty()) return reason;
  }
  if (gpu.compute_capability < ampere && has_heads_too_wide_for_turing(loaded)) {
    return fmt::format(
        "in {}, this model's attention needs more shared memory than this card has; choose a later "
        "--gpu, or a GGUF file with llama.cpp",
        name_of(loaded.floats()));
  }
  return options.kv_dtype == KvDtype::fp8 ? why_no_fp8_cache(share, options, gpu.compute_capability)
                                          : "";
}

}  // namespace

// Only its Triton back ends take sinks or a latent before Hopper, or any model on Turing, and
// Triton has FP8 from Ada on (TritonAttentionImpl, TritonMLAImpl).
std::string why_no_fp8_cache(const ModelSpec& model, const RunnerOptions& options,
                             std::int64_t capability) {
  const bool needs_triton = has_sinks(model) || has_mixer<LatentAttentionSpec>(model) ||
                            (capability < ampere && version_of(options).has_runner_v2);
  return needs_triton && capability < ada
             ? "it has no FP8 KV cache for this model on this card; choose a later --gpu, or a "
               "16-bit cache"
             : "";
}

std::int64_t weights_bytes_of(const Shard& loaded, const Workload& workload, const Gpu& gpu) {
  return loaded_bytes(loaded, workload, gpu);
}

Shard load_shard(const ModelSpec& model, const Workload& workload, const Gpu& gpu) {
  // Its --dtype is that of the activations, and never undoes a format.
  const bool keeps_format = model.stored && !is_quantized(workload.dtype);
  const Dtype dtype = keeps_format ? Dtype::stored : workload.dtype;
  Shard loaded{.share = shard(model, dtype, workload.options), .dtype = dtype};
  const auto set_floats = [&](Dtype floats) {
    (loaded.dtype == Dtype::stored && loaded.share.stored ? loaded.share.stored->activations
                                                          : loaded.dtype) = floats;
  };
  if (keeps_format) set_floats(workload.dtype);
  if (kernel_format(workload.dtype)) {
    const Dtype own = float_dtype(model, own_dtype(model));
    store_as_vllm(loaded.share, workload.dtype, own == Dtype::fp16 ? own : Dtype::bf16);
    loaded.dtype = Dtype::stored;
  }
  if (const std::string floats = setting_of(workload.options, "dtype"); !floats.empty())
    set_floats(parse_name<Dtype>(floats, "--dtype"));
  // SupportsMultiModal._mark_tower_model leaves the tower unbuilt.
  if (setting_of(workload.options, "language-model-only") == "true")
    loaded.share.vision_parameters = 0;
  // As its _resolve_auto_dtype.
  if (gpu.compute_capability < ampere && loaded.floats() == Dtype::bf16)
    set_floats(overflows_in_fp16(model) ? Dtype::fp32 : Dtype::fp16);
  loaded.weights_bytes = loaded_bytes(loaded, workload, gpu);
  loaded.refusal = why_unloadable(loaded, workload, gpu);
  return loaded;
}

}  // namespace memprof::vllm
