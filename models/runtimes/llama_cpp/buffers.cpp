#include "models/runtimes/llama_cpp/buffers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.hpp"
#include "memprof/error.hpp"
#include "models/runtimes/llama_cpp/compute.hpp"
#include "profile/findings.hpp"

namespace memprof::llama_cpp {
namespace {

/// Those whose buffers the tests compare with llama.cpp's own.
constexpr auto compared_architectures = std::to_array<std::string_view>(
    {"deepseek2", "gemma2", "gemma3", "gemma4", "glm4", "gpt-oss", "llama", "phi3", "qwen2",
     "qwen3", "qwen3moe", "qwen35", "qwen35moe"});

/// The tables that tokens are looked up in stay on the host.
constexpr auto input_tensors = std::to_array<std::string_view>(
    {"token_embd.weight", "per_layer_token_embd.weight", "position_embd.weight"});

/// The elements in a block of a quantised cache.
constexpr std::int64_t cache_block = 32;

bool has_flash_kernel(const LayerCache& layer) {
  constexpr std::array<std::int64_t, 10> lengths = {0, 40, 64, 72, 80, 96, 112, 128, 256, 512};
  if (layer.key_length == 576) return layer.value_length == 512;
  return layer.key_length == layer.value_length &&
         std::ranges::count(lengths, layer.key_length) > 0;
}

/// Unset for a tensor outside the blocks.
std::optional<std::int64_t> block_of(std::string_view name) {
  constexpr std::string_view prefix = "blk.";
  std::uint16_t block = 0;
  if (!name.starts_with(prefix) ||
      std::from_chars(name.data() + prefix.size(), name.data() + name.size(), block).ec !=
          std::errc())
    return {};
  return block;
}

struct Placed {
  std::int64_t gpu = 0;
  std::int64_t host = 0;

  void add(std::int64_t bytes, bool on_gpu) { (on_gpu ? gpu : host) += bytes; }
};

Placed model_buffers(const Gguf& gguf, std::int64_t running_layers, std::int64_t first_on_gpu) {
  const std::int64_t output = all_gpu_layers(gguf) - 1;
  Placed model;
  for (const auto& [name, tensor] : gguf.tensors) {
    const std::optional<std::int64_t> block = block_of(name);
    if (block >= running_layers) continue;
    const bool is_input = std::ranges::count(input_tensors, name) > 0;
    model.add(tensor.bytes, !is_input && block.value_or(output) >= first_on_gpu);
  }
  // Tied embeddings are held a second time, as the output.
  const GgufTensor* embeddings = gguf.weight("token_embd");
  if (embeddings != nullptr && gguf.weight("output") == nullptr && output >= first_on_gpu)
    model.gpu += embeddings->bytes;
  return model;
}

/// For a prompt, flash attention expands one layer of a quantised cache to F16. That comes from a
/// pool, which the log leaves out.
std::int64_t expanded_cache_bytes(const LlamaCache& cache, const CacheSettings& settings) {
  if (settings.key_type == "f16") return 0;
  std::int64_t largest = 0;
  for (const LayerCache& layer : cache.layers)
    largest = std::max(largest, layer.key_bytes + layer.value_bytes);
  return plausible_bytes(2 * static_cast<double>(largest) /
                         bytes_per_element(settings.key_type).value_or(2));
}

void warn_of_gaps(Run& run, const Gguf& gguf, const LlamaCache& cache) {
  const std::string architecture = gguf.architecture();
  // Early files of DeepSeek's models expand the latent before they cache it.
  if (std::ranges::count(compared_architectures, architecture) == 0 ||
      (architecture == "deepseek2" && !gguf.setting("attention.key_length_mla"))) {
    warn(run, "architecture_not_compared",
         fmt::format(
             "The rules were not compared with llama.cpp for this kind of model ({}). Its cache "
             "may differ, and its compute buffer may be several times this.",
             in_quotes(architecture)));
  } else if (gguf.weight("per_layer_token_embd") != nullptr) {
    warn(run, "per_layer_embeddings",
         "The compute buffers leave out this model's embeddings for each layer.");
  }
  if (cache.is_upper_bound) {
    warn(run, "window_unknown",
         "The KV cache is an upper bound: the header does not say which layers use its window.");
  }
  std::int64_t ternary_bytes = 0;
  std::int64_t tower_bytes = 0;
  for (const auto& [name, tensor] : gguf.tensors) {
    if (tensor.type.starts_with("tq")) ternary_bytes += tensor.bytes;
    if (name.starts_with("v.") || name.starts_with("a.") || name.starts_with("mm."))
      tower_bytes += tensor.bytes;
  }
  if (ternary_bytes > 0) {
    warn(
        run, "no_cuda_kernel",
        "llama.cpp has no CUDA kernel for ternary weights, so it may leave {bytes} of the model on "
        "the host.",
        {{"bytes", ternary_bytes}});
  }
  if (tower_bytes > 0) {
    warn(run, "tower_in_file",
         "The file holds a vision or audio tower of {bytes}, which only Ollama's own engine loads. "
         "Its weights are counted, and its compute buffer is not.",
         {{"bytes", tower_bytes}});
  }
}

}  // namespace

std::int64_t all_gpu_layers(const Gguf& gguf) {
  return gguf.setting("block_count").value_or(0) + 1;
}

CacheSettings checked_settings(const Gguf& gguf, const Workload& workload) {
  const RunnerOptions& options = workload.options;
  CacheSettings settings = cache_settings(workload);
  const std::vector<LayerCache> layers = llama_cache(gguf, settings).layers;
  settings.flash_attention =
      options.attention == Attention::fused && std::ranges::all_of(layers, has_flash_kernel);
  if (options.kv_dtype == KvDtype::model) return settings;

  if (options.attention != Attention::fused)
    throw InputError(
        "a quantised cache needs flash attention; leave out --kv-dtype or --attention");
  for (const LayerCache& layer : layers) {
    if (has_flash_kernel(layer) && layer.key_length % cache_block == 0) continue;
    throw InputError(
        fmt::format("it cannot quantise the cache of heads that are {} long; leave out --kv-dtype",
                    layer.key_length));
  }
  return settings;
}

std::int64_t usual_slots_extra_bytes(const Gguf& gguf, const RunnerOptions& options) {
  const std::int64_t longest = std::min(most_cells, gguf.setting("context_length").value_or(0));
  const CacheSettings one = checked_settings(gguf, {.context = longest, .options = options});
  CacheSettings usual = one;
  usual.slots = usual_slots;
  usual.unified = true;
  return llama_cache(gguf, usual).bytes - llama_cache(gguf, one).bytes;
}

void add_buffers(Run& run, const Gguf& gguf, const Workload& workload) {
  const CacheSettings settings = checked_settings(gguf, workload);
  const LlamaCache cache = llama_cache(gguf, settings);
  const std::int64_t layers = std::ssize(cache.layers);
  // The GPU takes the output first, and then the blocks from the last one back.
  const std::int64_t all = all_gpu_layers(gguf);
  const std::int64_t first_on_gpu = all - std::min(all, workload.options.gpu_layers.value_or(all));

  const Placed model = model_buffers(gguf, layers, first_on_gpu);
  const ComputeBuffers compute = compute_buffers(gguf, settings, cache, first_on_gpu);
  Placed keys_and_values;
  Placed state;
  for (std::int64_t i = 0; i < layers; ++i) {
    keys_and_values.add(cache.layers[i].key_bytes + cache.layers[i].value_bytes, i >= first_on_gpu);
    state.add(cache.layers[i].state_bytes, i >= first_on_gpu);
  }
  const GgufTensor* embeddings = gguf.weight("token_embd");
  if (embeddings == nullptr) throw InputError("it holds no token embeddings");

  Memory& m = run.memory;
  Split split;
  m.weights_bytes = split[Category::weights] = model.gpu;
  m.kv_cache_bytes = split[Category::kv_cache] = keys_and_values.gpu + state.gpu;
  m.activations_bytes = split[Category::activations] = compute.gpu_bytes;
  split[Category::workspace] = expanded_cache_bytes(cache, settings);
  m.at_peak = split;
  m.peak_bytes = m.peak_allocated_bytes = m.peak_reserved_bytes = split.total();
  m.host_buffers = {{"model", model.host},
                    {"kv_cache", keys_and_values.host},
                    {"recurrent_state", state.host},
                    {"compute", compute.host_bytes},
                    {"output", embeddings->rows * settings.slots * std::int64_t{sizeof(float)}}};
  if (state.gpu + state.host > 0) m.recurrent_state_bytes = state.gpu;

  warn_of_gaps(run, gguf, cache);
  if (!settings.flash_attention && workload.options.attention == Attention::fused) {
    warn(
        run, "no_flash_attention",
        "llama.cpp has no flash attention on CUDA for heads of this model's length, so the compute "
        "buffer holds the attention's scores. A newer build may have it, and need far less.");
  }
  if (state.host > 0) {
    warn(run, "recurrent_layers_on_host",
         "With recurrent layers on the host, the GPU's compute buffer may be a quarter larger.");
  }
  if (settings.flash_attention && first_on_gpu > 0 && gguf.weight("attn_sinks", 0) != nullptr) {
    warn(run, "needs_flash_attention_on",
         "Start llama-server with -fa on. With this model's layers on the host it turns flash "
         "attention off by itself, and its compute buffer may then be gigabytes larger.");
  }
}

}  // namespace memprof::llama_cpp
