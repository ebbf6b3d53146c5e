#include "analysis/warnings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "profile/runs.hpp"
#include "profile/units.hpp"

namespace memprof {
namespace {

/// Less than this, and a real card's driver or another load order may tip the run over.
constexpr double thin_margin = 0.02;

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
  const bool passes_groups = attention != nullptr && attention->kv_heads < attention->heads &&
                             workload.options.attention == Attention::fused &&
                             workload.options.runtime == Runtime::transformers;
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

std::string stored_warning(const Run& run, const Workload& workload, const StoredFormat& stored) {
  std::string text = fmt::format(
      "The weights have the shapes in which they are stored: {}. The scratch memory of their "
      "products is that of memprof's kernel, not of that format's library.",
      stored.name);
  if (workload.options.runtime != Runtime::transformers) return text;
  if (stored.method == "fp8" && run.device.compute_capability.value_or(89) < 89) {
    text += " Transformers itself expands FP8 to bf16 on this card: see --dtype bf16.";
  } else if (stored.method == "mxfp4") {
    text += " Without Triton and its kernels, Transformers expands MXFP4: see --dtype bf16.";
  } else if (stored.method == "compressed-tensors") {
    text += " Transformers may decompress these weights to run them: see --dtype bf16.";
  }
  return text;
}

/// Where a kind of layer runs differently from one program to the next.
void add_layer_warnings(Run& run, const Workload& workload, const ModelSpec& model) {
  const bool server = workload.options.runtime == Runtime::server;
  if (attention_used(model, workload.options) != workload.options.attention) {
    run.warnings.emplace_back(
        "Transformers has no SDPA for attention sinks, so attention is eager and its memory grows "
        "with the square of the context. --runtime server avoids it.");
  }
  if (has_mixer<LinearAttentionSpec>(model)) {
    run.warnings.emplace_back(
        server ? "Linear attention runs in PyTorch operators. A serving engine's own kernels have "
                 "other activations."
               : "Linear attention runs as Transformers does without flash-linear-attention, whose "
                 "kernels have other activations.");
  }
  if (has_mixer<LatentAttentionSpec>(model) && !server) {
    run.warnings.emplace_back(
        "The cache holds every head's keys and values, as in Transformers. --runtime server holds "
        "the far smaller latent, as serving engines do.");
  }
}

}  // namespace

void add_virtual_card_warnings(Run& run) {
  if (run.device.kind != DeviceKind::virtual_gpu || run.status != Status::ok) return;
  const Memory& memory = run.memory;
  const auto capacity = static_cast<double>(run.device.capacity_bytes.value_or(0));
  if (memory.headroom_bytes &&
      static_cast<double>(*memory.headroom_bytes) < thin_margin * capacity) {
    run.warnings.emplace_back(
        "Under 2% of the card is spare. A real card's capacity differs a little by driver, so this "
        "may not fit there.");
  } else if (capacity > 0 && static_cast<double>(memory.footprint_bytes.value_or(0)) >
                                 (1 - thin_margin) * capacity) {
    run.warnings.emplace_back(
        "Reserved memory came within 2% of the card. If that slack cannot be given back, this may "
        "not fit a real card with a little less; a smaller --gpu-memory shows whether it can.");
  }
  const std::int64_t reserved = memory.peak_reserved_bytes.value_or(0);
  const std::int64_t slack = reserved - memory.peak_allocated_bytes.value_or(reserved);
  if (slack > gib && slack > reserved / 5) {
    run.warnings.emplace_back(
        "Over a fifth of reserved memory is slack, whose size depends on the addresses that the "
        "driver hands out. Real cards have reserved up to 11% more than the virtual one, and could "
        "differ further. Allocated memory is not affected.");
  }
}

void add_warnings(Run& run, const ModelSpec& model) {
  if (!run.workload) return;
  const Workload workload = *run.workload;
  if (workload.options.tp > 1) {
    run.warnings.push_back(fmt::format(
        "Every figure is for one of {} GPUs. The buffers and the time that they need to "
        "communicate are left out.",
        workload.options.tp));
  }
  if (!run.memory.peak_bytes) return;
  if (workload.dtype == Dtype::stored && model.stored)
    run.warnings.push_back(stored_warning(run, workload, *model.stored));
  add_layer_warnings(run, workload, model);
  const bool math = std::ranges::any_of(run.phases, [](const PhaseResult& phase) {
    return std::ranges::count(phase.attention_kernels, "math") > 0;
  });
  if (math) run.warnings.push_back(math_attention_warning(run, workload, model));

  if (std::ranges::any_of(run.phases, is_noisy)) {
    run.warnings.emplace_back(
        "The timed passes differ by more than 20%, so the times and the verdict are rough. Stop "
        "other work on this machine, or raise --repeats.");
  }

  const bool is_virtual = run.device.kind == DeviceKind::virtual_gpu;
  if (has_experts(model)) {
    std::string text =
        is_virtual
            ? "The virtual GPU cannot see routing, so tokens are spread evenly over the experts."
            : "The roofline assumes that tokens are spread evenly over the experts.";
    if (workload.options.runtime == Runtime::transformers && run.device.kind != DeviceKind::cpu &&
        !is_quantized(workload.dtype)) {
      text +=
          " Decode copies each token's experts, as Transformers' generate does: that is in the "
          "memory, and not in the roofline. --runtime server avoids it.";
    }
    run.warnings.push_back(text);
  }
  add_virtual_card_warnings(run);
}

}  // namespace memprof
