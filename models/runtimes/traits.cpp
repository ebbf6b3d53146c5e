#include "models/runtimes/traits.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "profile/options.hpp"

namespace memprof {
namespace {

constexpr auto runtimes = std::to_array<RuntimeTraits>({
    {.runtime = Runtime::transformers,
     .version = "5.27",
     .name = "Transformers",
     .description = "Transformers-style generate",
     .packs_masked_queries = true,
     .masks_full_window = true,
     .spreads_over_batch = true,
     .positions_each_sequence = true,
     .attends_to_unwritten_cache = true,
     .cuts_cache_at_first = true,
     .pads_static_masks = true,
     .allocates_cache_late = true,
     .caches_latent = true,
     .solves_chunks = true,
     .copies_experts = ExpertCopies::when_faster,
     .weighs_experts_last = true,
     .expands_stored_weights = true},
    {.runtime = Runtime::transformers,
     .version = "5.9",
     .name = "Transformers",
     .description = "Transformers-style generate",
     .fuses_softcap = true,
     .masks_full_window = true,
     .spreads_over_batch = true,
     .attends_to_unwritten_cache = true,
     .copies_experts = ExpertCopies::in_decode,
     .expands_stored_weights = true},
    {.runtime = Runtime::server,
     .name = "a generic server",
     .description = "a server runtime",
     .serves_users = true,
     .replays_graphs = true,
     .shares_kv_heads = true,
     .fuses_sinks = true,
     .fuses_softcap = true,
     .has_fixed_scratch = true,
     .caches_latent = true,
     .absorbs_latent = true,
     .updates_state_in_place = true,
     .honours_state_dtype = true},
    {.runtime = Runtime::vllm,
     .version = "0.35",
     .name = "vLLM",
     .description = "`vllm serve`",
     .serves_users = true,
     .replays_graphs = true,
     .follows_rules = true,
     .shares_kv_heads = true,
     .fuses_sinks = true,
     .fuses_softcap = true,
     .caches_latent = true,
     .absorbs_latent = true,
     .honours_state_dtype = true,
     .sizes_pool = true,
     .measures_after_warm_up = true,
     .has_later_runner = true,
     .utilization = 1,
     .block_tokens = 64,
     .steps_in_flight = 2,
     .state_pages = 3},
    {.runtime = Runtime::vllm,
     .version = "0.19",
     .name = "vLLM",
     .description = "`vllm serve`",
     .serves_users = true,
     .replays_graphs = true,
     .follows_rules = true,
     .shares_kv_heads = true,
     .fuses_sinks = true,
     .fuses_softcap = true,
     .caches_latent = true,
     .absorbs_latent = true,
     .honours_state_dtype = true,
     .sizes_pool = true,
     .utilization = 0.9,
     .block_tokens = 16,
     .steps_in_flight = 1,
     .state_pages = 1},
    {.runtime = Runtime::llama_cpp,
     .version = "b7880",
     .name = "llama.cpp",
     .description = "llama-server on CUDA",
     .follows_rules = true,
     .reads_gguf = true},
});

/// A runtime's newest row comes first.
const RuntimeTraits& newest(const RunnerOptions& options) {
  return *std::ranges::find(runtimes, options.runtime, &RuntimeTraits::runtime);
}

/// Orders versions by their first two numbers.
double ordinal(std::string_view version) {
  std::vector<std::string> parts = split_at(version, '.');
  parts.resize(2);
  const auto number = [](const std::string& part) {
    int value = 0;
    std::from_chars(part.data(), part.data() + part.size(), value);
    return value;
  };
  return 1000.0 * number(parts[0]) + number(parts[1]);
}

}  // namespace

const RuntimeTraits& traits_of(const RunnerOptions& options) {
  if (!options.runtime_version) return newest(options);
  const std::string& wanted = *options.runtime_version;
  for (const RuntimeTraits& row : runtimes) {
    if (row.runtime == options.runtime && !row.version.empty() && wanted.starts_with(row.version) &&
        (wanted.size() == row.version.size() || wanted[row.version.size()] == '.'))
      return row;
  }
  std::vector<std::string> known;
  std::pair<double, std::string> nearest = {INFINITY, ""};
  for (const RuntimeTraits& row : runtimes) {
    if (row.runtime != options.runtime) continue;
    known.push_back(name_of(row.runtime) + (row.version.empty() ? "" : "@") +
                    std::string(row.version));
    nearest = std::min(nearest, {std::abs(ordinal(row.version) - ordinal(wanted)), known.back()});
  }
  throw InputError("--runtime has no version " + in_quotes(wanted) + "; choose " +
                   joined(known, " or ") +
                   (known.size() > 1 ? " (the nearest is " + nearest.second + ")" : "") +
                   ", or run your own version with --engine installed or under `memprof exec`");
}

RunnerOptions settled(RunnerOptions options) {
  if (options.runtime_version) options.runtime_version = traits_of(options).version;
  return options.resolved();
}

std::string runtime_name(const RunnerOptions& options) {
  const auto version = options.resolved().runtime_version;
  return newest(options).name + (version ? " " + *version : "");
}

const char* runtime_description(const RunnerOptions& options) {
  return newest(options).description;
}

Attention attention_used(const ModelSpec& model, const RunnerOptions& options) {
  const RuntimeTraits& runtime = traits_of(options);
  const bool capped = std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const Scoring* scoring = scoring_of(layer.mixer);
    return scoring != nullptr && scoring->softcap > 0;
  });
  const bool fuses =
      (runtime.fuses_sinks || !has_sinks(model)) && (runtime.fuses_softcap || !capped);
  return fuses ? options.attention : Attention::eager;
}

bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options) {
  return attention_used(model, options) == Attention::fused &&
         !traits_of(options).shares_kv_heads &&
         std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
           const auto* attention = std::get_if<AttentionSpec>(&layer.mixer);
           return attention != nullptr && attention->kv_heads < attention->heads;
         });
}

}  // namespace memprof
