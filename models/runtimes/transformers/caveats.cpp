// The warnings that follow from how a worker ran a model.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/card_caveats.hpp"
#include "models/runtimes/transformers/model.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::transformers {
namespace {

/// Whether the middle half of a phase's samples spans more than a fifth of their median.
bool is_noisy(const PhaseResult& phase) {
  if (!phase.time || phase.time->samples_ms.size() < 2) return false;
  std::vector<double> samples = phase.time->samples_ms;
  std::ranges::sort(samples);
  const std::size_t quarter = samples.size() / 4;
  return samples[samples.size() - 1 - quarter] - samples[quarter] > 0.2 * phase.time->median_ms;
}

std::string math_attention_warning(const Run& run, const Workload& workload,
                                   const ModelSpec& model) {
  const std::string text =
      "Attention fell back to PyTorch's math kernel, whose memory grows with the square of the "
      "context. ";
  const AttentionSpec* attention = nullptr;
  for (const LayerSpec& layer : model.layers) {
    if (attention == nullptr) attention = std::get_if<AttentionSpec>(&layer.mixer);
  }
  const bool passes_groups = passes_grouped_heads(model, workload.options);
  if (float_dtype(model, workload.dtype) == Dtype::bf16 &&
      run.device.compute_capability.value_or(80) < 80) {
    return text + "This card has no fused kernel for bf16; " +
           (workload.dtype == Dtype::stored ? "a config whose dtype is float16" : "--dtype fp16") +
           (passes_groups ? " with --attention repeat-kv" : "") + " avoids it.";
  }
  if (passes_groups) {
    return text +
           "No fused kernel takes grouped KV heads in this dtype on this card; --attention "
           "repeat-kv or --runtime server avoids it.";
  }
  if (attention == nullptr) return text + "No fused kernel takes these latent heads here.";
  return text + fmt::format("No fused kernel takes heads of size {} here.", attention->head_dim);
}

std::string stored_warning(const Workload& workload, const StoredFormat& stored) {
  const bool may_expand =
      stored.method == "mxfp4" && style_of(workload.options).expands_stored_weights;
  return fmt::format(
      "The weights have the shapes in which they are stored: {}. The scratch memory of their "
      "products is that of memprof's kernel, not of that format's library.{}",
      stored.name,
      may_expand
          ? " Without its kernels from the hub, Transformers expands MXFP4: see --dtype bf16."
          : "");
}

/// Where a kind of layer runs differently from one program to the next.
void add_layer_warnings(Run& run, const Workload& workload, const ModelSpec& model) {
  const ExecutionStyle& runtime = style_of(workload.options);
  if (attention_used(model, workload.options) != workload.options.attention) {
    warn(run, "eager_attention",
         fmt::format("Transformers has no SDPA for {}, so attention is eager and its memory grows "
                     "with the square of the context. --runtime server avoids it.",
                     has_sinks(model) ? "attention sinks" : "soft-capped scores"));
  }
  if (has_mixer<LinearAttentionSpec>(model)) {
    warn(run, "linear_attention_kernels",
         runtime.updates_state_in_place
             ? "Linear attention runs in PyTorch operators. A serving engine's own kernels have "
               "other activations."
             : "Linear attention runs as Transformers does without flash-linear-attention, whose "
               "kernels have other activations.");
  }
  if (has_mixer<LatentAttentionSpec>(model) && !runtime.caches_latent) {
    warn(run, "expanded_latent_cache",
         "The cache holds every head's keys and values, as in Transformers 5.9. --runtime server "
         "holds "
         "the far smaller latent, as serving engines do.");
  }
}

}  // namespace

bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options) {
  return attention_used(model, options) == Attention::fused && !style_of(options).shares_kv_heads &&
         std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
           const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
           return attention != nullptr && attention->kv_heads < attention->heads;
         });
}

void add_installed_warnings(Run& run, const ModelSpec& model) {
  if (run.status == Status::failed) forget_memory(run, "the run failed");
  add_unanswered_reads_warning(run);
  const Dtype dtype = run.workload.value_or(Workload{}).dtype;
  if (run.memory.peak_bytes && (dtype == Dtype::stored || dtype == Dtype::fp8)) {
    warn(run, "stored_weights",
         fmt::format(
             "The weights have the sizes in which they are stored: {}. Their products have no "
             "scratch memory here.",
             dtype == Dtype::stored && model.stored ? model.stored->name
                                                    : "FP8 in blocks of 128 x 128"));
  }
  add_virtual_card_warnings(run);
}

void add_warnings(Run& run, const ModelSpec& model) {
  if (!run.workload) return;
  const Workload workload = *run.workload;
  if (workload.options.tp > 1) {
    warn(run, "one_gpu_of_several",
         "Every figure is for one of {gpus} GPUs, with the listed size of NCCL's buffers.",
         {{"gpus", workload.options.tp}});
  }
  if (!run.memory.peak_bytes) return;
  if (workload.dtype == Dtype::stored && model.stored)
    warn(run, "stored_weights", stored_warning(workload, *model.stored));
  add_layer_warnings(run, workload, model);
  if (fell_to_math(run)) warn(run, "math_attention", math_attention_warning(run, workload, model));

  if (std::ranges::any_of(run.phases, is_noisy)) {
    warn(run, "noisy_timing",
         "The timed passes differ by more than 20%, so the times and the verdict are rough. Stop "
         "other work on this machine, or raise --repeats.");
  }

  const bool is_virtual = run.device.kind == DeviceKind::virtual_gpu;
  if (has_experts(model)) {
    std::string text =
        is_virtual
            ? "The virtual GPU cannot see routing, so tokens are spread evenly over the experts."
            : "The roofline assumes that tokens are spread evenly over the experts.";
    if (style_of(workload.options).copies_experts == ExpertCopies::in_decode &&
        run.device.kind != DeviceKind::cpu && !is_quantized(workload.dtype)) {
      text +=
          " Decode copies each token's experts, as Transformers' generate does: that is in the "
          "memory, and not in the roofline. --runtime server avoids it.";
    }
    warn(run, "even_routing", text);
  }
  add_virtual_card_warnings(run);
}

}  // namespace memprof::transformers
