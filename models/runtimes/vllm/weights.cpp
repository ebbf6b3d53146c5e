#include "models/runtimes/vllm/weights.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

#include "base/text.hpp"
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

/// The kernels for MXFP4 need an expert's two sizes in whole tiles (Mxfp4MoEMethod), but for Model
/// Runner V2's on Hopper.
constexpr std::int64_t mxfp4_width_tile = 128;
constexpr std::int64_t mxfp4_hidden_tile = 256;
/// So do Humming's, which run NVFP4 and MXFP8 on Hopper (its pad_n_ and pad_k_to_multiple).
constexpr std::int64_t humming_row_tile = 256;
constexpr std::int64_t humming_column_tile = 128;
/// PyTorch gives a large tensor whole pages, and splits off what is left if that is over half a
/// page. While it loads, vLLM forbids that for the largest (its _MAX_SPLIT_SIZE_MB).
constexpr std::int64_t allocator_page_bytes = 2 * mib;
constexpr std::int64_t large_tensor_bytes = 10 * mib;
constexpr std::int64_t unsplit_tensor_bytes = 21 * mib;

/// What "Model loading took" counts.
class Loader {
 public:
  Loader(const Shard& loaded, const Workload& workload, const Gpu& gpu)
      : loaded_(loaded),
        model_(loaded.share),
        version_(version_of(workload.options)),
        runner_v2_(version_.has_runner_v2),
        before_ada_(gpu.compute_capability < ada),
        on_hopper_(gpu.compute_capability == hopper) {}

  std::int64_t bytes() const {
    std::int64_t floats = count_parameters(model_) + model_.vision_parameters;
    std::int64_t total = rotation_bytes();
    for (const LinearSpec* linear : linears_of(model_)) floats -= linear->rows * linear->columns;
    total += tensors(model_.embedding);
    if (model_.head) total += tensors(*model_.head);
    if (model_.positions) total += tensors(*model_.positions);
    for (const LinearSpec& input : model_.layer_inputs) total += tensors(input);
    for (const LayerSpec& layer : model_.layers) total += layer_bytes(layer);
    return total + floats * loaded_.float_bytes();
  }

 private:
  std::int64_t allocated(std::int64_t bytes) const {
    const std::int64_t pages = round_up(bytes, allocator_page_bytes);
    const bool is_whole =
        pages >= unsplit_tensor_bytes ||
        (bytes >= large_tensor_bytes && pages - bytes <= allocator_page_bytes / 2);
    return runner_v2_ && is_whole ? pages : bytes;
  }

  const Storage* storage_of(const LinearSpec& linear) const {
    return loaded_.dtype == Dtype::stored && linear.storage ? &*linear.storage : nullptr;
  }

  /// The tensors of `count` matrices of that shape, each in the format of `like`, as their kernel
  /// holds them.
  std::int64_t tensors(const LinearSpec& like, std::int64_t rows, std::int64_t columns,
                       std::int64_t count = 1) const {
    const Storage* storage = storage_of(like);
    if (storage == nullptr) {
      return allocated(count * rows * columns *
                       float_bytes_of(like.fp32 ? Dtype::fp32 : loaded_.floats()));
    }
    const Layout layout = storage->layout;
    if (runner_v2_ && on_hopper_ && (layout == Layout::nvfp4 || layout == Layout::mxfp8)) {
      rows = round_up(rows, humming_row_tile);
      columns = round_up(columns, humming_column_tile);
    }
    std::vector<StoredArray> arrays = stored_arrays(*storage, rows, columns, loaded_.float_bytes());
    // After the weights and their scales come the zero points. Marlin and Machete drop those that
    // are all alike, and Machete, which Hopper has for single matrices, holds the others as floats.
    if (layout == Layout::gptq && !storage->zero_points) arrays.erase(arrays.begin() + 2);
    if (layout == Layout::gptq && !storage->group_index) arrays.pop_back();
    if (layout == Layout::awq && runner_v2_ && on_hopper_ && count == 1) arrays[2] = arrays[1];
    // Before Ada, Marlin runs FP8, and repeats a block's scale for each of its rows
    // (prepare_fp8_layer_for_marlin).
    if (before_ada_ && storage->block_rows > 1 && storage->bits == CHAR_BIT)
      arrays[1] = {.shape = {rows, arrays[1].shape[1]}, .element_bytes = loaded_.float_bytes()};
    std::int64_t total = 0;
    for (const StoredArray& array : arrays) total += allocated(count * array.bytes());
    return total;
  }
  std::int64_t tensors(const LinearSpec& linear) const {
    return tensors(linear, linear.rows, linear.columns);
  }

  /// Those that it multiplies by at once, if they are stored alike.
  std::int64_t merged(const std::vector<LinearSpec>& linears) const {
    std::int64_t rows = 0;
    std::int64_t apart = 0;
    for (const LinearSpec& linear : linears) {
      if (linear.storage == linears[0].storage) {
        rows += linear.rows;
      } else {
        apart += tensors(linear);
      }
    }
    return tensors(linears[0], rows, linears[0].columns) + apart;
  }

  std::int64_t mixer_bytes(const AttentionSpec& a) const {
    std::vector<LinearSpec> projections = a.projections;
    // Where the keys are the values too, Gemma4Attention loads their matrix twice.
    if (projections.size() == 2) projections.push_back(projections[1]);
    return merged(projections) + tensors(a.output);
  }

  std::int64_t mixer_bytes(const LatentAttentionSpec& a) const {
    std::vector<LinearSpec> compressions = {a.compression};
    if (a.query_compression) compressions.push_back(*a.query_compression);
    // MLAAttention.process_weights_after_loading keeps a quantised expansion in floats as well.
    const bool copies = storage_of(a.expansion) != nullptr && a.output_groups == 0;
    return merged(compressions) + tensors(a.query) + tensors(a.expansion) + tensors(a.output) +
           (copies ? tensors({}, a.expansion.rows, a.expansion.columns) : 0);
  }

  std::int64_t mixer_bytes(const LinearAttentionSpec& a) const {
    // The last matrices, which have a row or two for each head, are too small to matter here.
    std::vector<LinearSpec> wide;
    std::int64_t total = tensors(a.output);
    for (const LinearSpec& projection : a.projections) {
      if (projection.rows > 2 * a.value_heads) {
        wide.push_back(projection);
      } else {
        total += tensors(projection);
      }
    }
    return total + (wide.empty() ? 0 : merged(wide));
  }

  std::int64_t expert_bytes(const ExpertsSpec& experts) const {
    const MlpSpec& stacked = experts.stacked;
    std::int64_t hidden = stacked.inputs[0].columns;
    std::int64_t width = stacked.output.columns;
    if (loaded_.is_mxfp4(experts) && !(runner_v2_ && on_hopper_)) {
      hidden = round_up(hidden, mxfp4_hidden_tile);
      width = round_up(width, mxfp4_width_tile);
    }
    return tensors(stacked.inputs[0], (stacked.gated ? 2 : 1) * width, hidden, experts.count) +
           tensors(stacked.output, hidden, width, experts.count) + tensors(experts.router) +
           (experts.shared_gate ? tensors(*experts.shared_gate) : 0);
  }

  std::int64_t layer_bytes(const LayerSpec& layer) const {
    std::int64_t total = 0;
    if (layer.mixes())
      total += std::visit([&](const auto& a) { return mixer_bytes(a); }, layer.mixer);
    if (layer.mlp) total += merged(layer.mlp->inputs) + tensors(layer.mlp->output);
    if (layer.experts) total += expert_bytes(*layer.experts);
    for (const LinearSpec& extra : layer.whole_extras) total += tensors(extra);
    for (const LinearSpec& extra : layer.split_extras) total += tensors(extra);
    return total;
  }

  /// Each kind of RoPE has a table of every position that the model allows.
  std::int64_t rotation_bytes() const {
    // Transformers' layers have none.
    if (std::ranges::count(version_.transformers_layers, model_.architecture) > 0) return 0;
    std::int64_t total = 0;
    for (const RopeSpec& rope : model_.ropes) {
      total += rope.positions * 2 * std::ssize(rope.frequencies) *
               float_bytes_of(rope.fp32_table ? Dtype::fp32 : loaded_.floats());
    }
    return total;
  }

  const Shard& loaded_;
  const ModelSpec& model_;
  const Version& version_;
  bool runner_v2_;
  bool before_ada_;
  bool on_hopper_;
};

/// What its ModelRegistry, and the Transformers beside it, do not know.
std::string why_family_is_refused(const ModelSpec& model, const RunnerOptions& options,
                                  const Gpu& gpu) {
  const std::string& type = model.architecture;
  if (type == "deepseek_ref" || type == "minimax_m3") {
    return fmt::format("it does not know the model_type {}; use the checkpoint whose type is {}",
                       type, type == "minimax_m3" ? "minimax_m3_vl" : "deepseek_v4");
  }
  const std::string asked = options.runtime_version.value_or("");
  if (const std::string first = first_release_with(type);
      version_order(asked) > 0 && version_order(asked) < version_order(first))
    return fmt::format("it has {} from {} on; use a later one", type, first);
  // Their classes lack SupportsLoRA.
  if (setting_of(options, "enable-lora") == "true" &&
      (type == "mimo_v2_flash" || type == "kimi_k3" || type == "minimax_m3_vl"))
    return "it takes no adapters for this family; leave out --enable-lora";
  // Each sparse MLA back end's supports_compute_capability.
  const bool has_sparse_latent = std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
    return latent != nullptr && latent->sparse != SparseSpec{};
  });
  if (has_sparse_latent && gpu.compute_capability < hopper)
    return "its kernels for sparse attention need compute capability 9.0; choose a later --gpu";
  return "";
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
  if (format && format->method == "auto-round" && asked == "inc") return true;
  if (asked.starts_with("auto_")) asked.remove_prefix(asked.find('_') + 1);
  return asked.empty() || (format && asked.starts_with(format->method));
}

std::string why_unloadable(const Shard& loaded, const Workload& workload, const Gpu& gpu) {
  const ModelSpec& share = loaded.share;
  const RunnerOptions& options = workload.options;
  if (std::string reason = why_family_is_refused(share, options, gpu); !reason.empty())
    return reason;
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
  return Loader(loaded, workload, gpu).bytes();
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
  loaded.weights_bytes = Loader(loaded, workload, gpu).bytes();
  loaded.refusal = why_unloadable(loaded, workload, gpu);
  return loaded;
}

}  // namespace memprof::vllm
