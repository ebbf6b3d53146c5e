#include "models/runtimes/llama_cpp/cache.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::llama_cpp {
namespace {

constexpr std::int64_t most_blocks = 4096;
constexpr std::int64_t most_slots = 4096;

/// What llama_model::load_hparams sets where a file does not.
constexpr std::int64_t llama4_chunk = 8192;
constexpr std::int64_t gemma2_window = 4096;
constexpr std::int64_t gemma3n_cache_owners = 20;

/// Where a file does not say: every nth layer attends to everything, and the rest to a window. With
/// 1, llama.cpp ignores the file's window.
constexpr auto window_periods = std::to_array<std::pair<std::string_view, std::int64_t>>({
    {"gemma2", 2},
    {"gemma3", 6},
    {"gemma3n", 5},
    {"gpt-oss", 2},
    {"cohere2", 4},
    {"olmo2", 4},
    {"exaone4", 4},
    {"llama4", 4},
    {"llama", 1},
    {"phi3", 1},
    {"qwen2", 1},
    {"qwen3", 1},
});

std::int64_t padded(std::int64_t cells) { return round_up(cells, cell_step); }

std::int64_t window_of(const Gguf& gguf) {
  const std::string architecture = gguf.architecture();
  const auto given = gguf.setting("attention.sliding_window");
  if (architecture == "llama4" && given != 0) return llama4_chunk;
  return given.value_or(architecture == "gemma2" ? gemma2_window : 0);
}

/// Unset when it is not known which layers have the window.
std::optional<bool> has_window(const Gguf& gguf, std::int64_t layer) {
  if (window_of(gguf) == 0) return false;
  const std::string architecture = gguf.architecture();
  const std::string key = "attention.sliding_window_pattern";
  const auto pattern = gguf.integers.find(architecture + '.' + key);
  if (pattern != gguf.integers.end() && pattern->second.size() > 1)
    return gguf.setting(key, layer).value_or(0) != 0;
  for (const auto& [name, usual] : window_periods) {
    if (name != architecture) continue;
    const std::int64_t period = usual == 1 ? 1 : gguf.setting(key).value_or(usual);
    return period == 0 || layer % period < period - 1;
  }
  return {};
}

/// Of one sequence in one layer: the inputs that its convolution still needs, and its state.
double state_elements(const Gguf& gguf, std::int64_t layer) {
  const auto of = [&](const char* name) {
    return static_cast<double>(gguf.setting(name).value_or(0));
  };
  if (gguf.weight("shortconv.conv", layer) != nullptr)
    return (of("shortconv.l_cache") - 1) * of("embedding_length");
  if (gguf.weight("ssm_conv1d", layer) == nullptr) return 0;
  const double channels = of("ssm.inner_size") + 2 * of("ssm.group_count") * of("ssm.state_size");
  return (of("ssm.conv_kernel") - 1) * channels + of("ssm.state_size") * of("ssm.inner_size");
}

/// Zero where the layer has no attention.
std::int64_t kv_heads_of(const Gguf& gguf, std::int64_t layer) {
  if (state_elements(gguf, layer) > 0 && gguf.weight("attn_output", layer) == nullptr) return 0;
  const auto heads = gguf.setting("attention.head_count", layer);
  if (!heads) throw InputError("the header does not give the attention's shapes");
  return gguf.setting("attention.head_count_kv", layer).value_or(*heads);
}

std::int64_t head_length(const Gguf& gguf, const std::string& name, std::int64_t layer) {
  const std::int64_t heads = gguf.setting("attention.head_count", layer).value_or(0);
  const std::int64_t full = gguf.setting(name).value_or(
      gguf.setting("embedding_length").value_or(0) / std::max<std::int64_t>(heads, 1));
  if (full == 0) throw InputError("the header does not give the attention's shapes");
  return has_window(gguf, layer) == true ? gguf.setting(name + "_swa").value_or(full) : full;
}

std::int64_t running_layers(const Gguf& gguf) {
  if (gguf.setting("attention.indexer.key_length"))
    throw InputError("this model keeps an index too");
  if (gguf.setting("attention.causal") == 0)
    throw InputError("this model is an encoder, and keeps no cache");
  if (gguf.weight("enc.output_norm") != nullptr) throw InputError("this model has an encoder");
  const std::int64_t layers =
      gguf.setting("block_count").value_or(0) - gguf.setting("nextn_predict_layers").value_or(0);
  if (layers <= 0 || gguf.setting("block_count") > most_blocks)
    throw InputError("the header does not give the model's layers");
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (state_elements(gguf, layer) > 0) return layers;
  }
  for (const char* key :
       {"ssm.state_size", "ssm.conv_kernel", "wkv.head_size", "shortconv.l_cache"}) {
    if (gguf.setting(key)) throw InputError("this model keeps recurrent state of an unknown kind");
  }
  return layers;
}

}  // namespace

CacheSettings cache_settings(const Workload& workload) {
  const RunnerOptions& options = workload.options;
  const auto type = [&](const char* key) {
    const std::string given = setting_of(options, key);
    return !given.empty()                       ? given
           : options.kv_dtype == KvDtype::model ? "f16"
                                                : name_of(options.kv_dtype);
  };
  // Left to itself, llama-server makes four slots that share one cache.
  const bool is_automatic = setting_of(options, "parallel") == "auto";
  const std::int64_t ubatch = options.prefill_chunk.value_or(usual_ubatch);
  CacheSettings settings{
      .slots = counted_setting(options, "parallel")
                   .value_or(is_automatic ? usual_slots : workload.batch),
      .unified = is_automatic || setting_of(options, "kv-unified") == "true",
      .micro_batch = std::min(ubatch, counted_setting(options, "batch-size").value_or(ubatch)),
      .full_windows = setting_of(options, "swa-full") == "true",
      .key_type = type("cache-type-k"),
      .value_type = type("cache-type-v")};
  settings.context_tokens =
      counted_setting(options, "ctx-size")
          .value_or((settings.unified ? workload.batch : settings.slots) * workload.context);
  return settings;
}

std::int64_t plausible_bytes(double bytes) {
  if (bytes < 0 || bytes > 1e15) throw InputError("the header's shapes make no sense");
  return std::llround(bytes);
}

LlamaCache llama_cache(const Gguf& gguf, const CacheSettings& settings) {
  const std::int64_t layers = running_layers(gguf);
  const std::optional<double> key_element = bytes_per_element(settings.key_type);
  const std::optional<double> value_element = bytes_per_element(settings.value_type);
  if (!key_element || !value_element) throw InputError("its type is unknown");
  if (settings.context_tokens <= 0 || settings.context_tokens > most_cells || settings.slots <= 0 ||
      settings.slots > most_slots) {
    throw InputError("the context size is unknown");
  }

  LlamaCache cache{.streams = settings.unified ? 1 : settings.slots,
                   .is_upper_bound = !has_window(gguf, 0).has_value()};
  cache.cells = padded(padded(settings.context_tokens) / cache.streams);
  const std::int64_t window_need =
      window_of(gguf) * (settings.slots / cache.streams) + settings.micro_batch;
  cache.window_cells =
      settings.full_windows ? cache.cells : padded(std::min(cache.cells, window_need));

  // The last layers of some models read an earlier layer's cache.
  const std::int64_t owners = gguf.architecture() == "gemma3n"
                                  ? gemma3n_cache_owners
                                  : layers - gguf.setting("attention.shared_kv_layers").value_or(0);
  // Latent attention finds its values inside its keys.
  const bool latent = gguf.setting("attention.key_length_mla").has_value();
  std::int64_t widest_values = 0;
  for (std::int64_t i = 0; i < layers; ++i) {
    LayerCache& layer = cache.layers.emplace_back();
    layer.state_bytes = plausible_bytes(state_elements(gguf, i) * sizeof(float) *
                                        static_cast<double>(settings.slots));
    if (kv_heads_of(gguf, i) == 0) continue;
    layer.windowed = has_window(gguf, i).value_or(false);
    if (layer.windowed) cache.window = window_of(gguf);
    layer.key_length = head_length(gguf, "attention.key_length", i);
    layer.value_length = head_length(gguf, "attention.value_length", i);
    widest_values = std::max(widest_values, kv_heads_of(gguf, i) * layer.value_length);
  }
  for (std::int64_t i = 0; i < layers; ++i) {
    LayerCache& layer = cache.layers[i];
    const auto bytes = [&](std::int64_t width, double element) {
      const std::int64_t cells =
          (layer.windowed ? cache.window_cells : cache.cells) * cache.streams;
      return plausible_bytes(static_cast<double>(width) * static_cast<double>(cells) * element);
    };
    if (const std::int64_t heads = kv_heads_of(gguf, i); heads > 0 && i < owners) {
      layer.key_bytes = bytes(heads * layer.key_length, *key_element);
      // Without flash attention the values are transposed, and every layer's rows are as long.
      const std::int64_t values =
          settings.flash_attention ? heads * layer.value_length : widest_values;
      layer.value_bytes = latent ? 0 : bytes(values, *value_element);
    }
    cache.bytes = plausible_bytes(
        static_cast<double>(cache.bytes + layer.key_bytes + layer.value_bytes + layer.state_bytes));
  }
  if (cache.bytes == 0) throw InputError("the header's shapes make no sense");
  return cache;
}

}  // namespace memprof::llama_cpp
