#include "models/runtimes/traits.hpp"

#include <algorithm>
#include <array>

namespace memprof {
namespace {

/// In the order of Runtime's enumerators.
constexpr auto runtimes = std::to_array<RuntimeTraits>({
    {.description = "Transformers-style generate",
     .version = "5.9",
     .masks_full_window = true,
     .spreads_over_batch = true,
     .attends_to_unwritten_cache = true,
     .copies_experts = true,
     .expands_stored_weights = true},
    {.description = "a server runtime",
     .serves_users = true,
     .shares_kv_heads = true,
     .fuses_sinks = true,
     .caches_latent = true,
     .updates_state_in_place = true,
     .honours_state_dtype = true},
});

}  // namespace

const RuntimeTraits& traits_of(const RunnerOptions& options) {
  return runtimes.at(static_cast<std::size_t>(options.runtime));
}

Attention attention_used(const ModelSpec& model, const RunnerOptions& options) {
  return !traits_of(options).fuses_sinks && has_sinks(model) ? Attention::eager : options.attention;
}

bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options) {
  return options.attention == Attention::fused && !traits_of(options).shares_kv_heads &&
         std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
           const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
           return attention != nullptr && attention->kv_heads < attention->heads;
         });
}

}  // namespace memprof
