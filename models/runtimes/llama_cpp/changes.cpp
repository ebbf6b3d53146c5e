// What is worth trying on a GGUF model: other settings, and other placements on its machine.
#include <fmt/ranges.h>

#include <numeric>

#include "models/runtimes/llama_cpp/model.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

constexpr std::int64_t small_ubatch = 256;
/// Weights on the host are copied to the card once for each ubatch of a prompt.
constexpr std::int64_t large_ubatch = 2048;
/// --fit counts neither scratch nor kernels, and a verdict needs room beyond them.
constexpr std::int64_t fit_allowance_mib = 256;
constexpr std::int64_t fit_target_step_mib = 64;

/// Its flags are llama-server's.
Change setting_change(std::string action, const std::map<std::string, std::string>& settings) {
  return {.action = std::move(action),
          .flags = flag_table().write_flags({.options = {.settings = settings}}),
          .apply = [=](Workload& workload) {
            for (const auto& [key, value] : settings) workload.options.settings[key] = value;
            if (settings.contains("gpu-layers")) workload.options.gpu_layers.reset();
          }};
}

std::int64_t bytes_in(const CardBuffers& card, std::initializer_list<const char*> names) {
  std::int64_t sum = 0;
  for (const char* name : names) sum += card.buffers.contains(name) ? card.buffers.at(name) : 0;
  return sum;
}

/// Layers run one after another, so each is best on the card with the most bandwidth.
std::vector<Change> fastest_cards_first(const std::vector<Gpu>& cards, const Placement& whole,
                                        double margin) {
  std::vector<std::size_t> order(cards.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t i) { return cards[i].bandwidth_gb_per_s; });
  const auto movable = [&](std::size_t i) {
    return bytes_in(whole.cards[i], {"model", "kv_cache", "recurrent_state"});
  };
  const std::int64_t layers = whole.layers.value_or(1);
  double layer_bytes = 0;
  for (const std::size_t i : order) layer_bytes += real(movable(i)) / real(layers);
  std::vector<Change> changes;
  // Layers are not all of one size, so it also tries with a few fewer on the full cards.
  for (const std::int64_t slack : {0, 1, 2, 4}) {
    std::vector<std::int64_t> counts(cards.size());
    std::int64_t left = layers;
    for (const std::size_t i : order) {
      const double room =
          real(spare_bytes(whole.cards[i]) + movable(i)) - margin * real(cards[i].capacity_bytes);
      left -= counts[i] =
          i == order.back()
              ? left
              : std::clamp<std::int64_t>(std::llround(room / layer_bytes) - slack, 0, left);
    }
    const bool is_alone = counts[order[0]] == layers;
    changes.push_back(
        is_alone
            ? setting_change("the fastest card alone",
                             {{"gpu-layers", "all"}, {"device", fmt::format("CUDA{}", order[0])}})
            : setting_change("the fastest card filled first",
                             {{"gpu-layers", "all"},
                              {"tensor-split", fmt::format("{}", fmt::join(counts, ","))}}));
  }
  return changes;
}

/// llama.cpp's --fit then keeps on the host what costs least there: experts first, and then layers.
Change overflow_to_host(const Placement& whole, double margin, std::int64_t growth) {
  std::vector<std::int64_t> targets;
  for (const CardBuffers& card : whole.cards) {
    const double bytes =
        margin * real(card.capacity_bytes) + real(growth * bytes_in(card, {"scratch"}));
    targets.push_back(round_up(std::llround(bytes / mib) + fit_allowance_mib, fit_target_step_mib));
  }
  if (std::ranges::count(targets, targets[0]) == std::ssize(targets)) targets.resize(1);
  return setting_change("let llama.cpp keep a part on the CPU, which is slower",
                        {{"gpu-layers", "auto"},
                         {"fit", ""},
                         {"fit-target", fmt::format("{}", fmt::join(targets, ","))}});
}

}  // namespace

std::vector<Change> Model::changes(const Run& baseline) const {
  const Workload workload = baseline.workload.value_or(Workload{});
  const RunnerOptions& options = workload.options;
  std::vector<Change> changes;
  // --fit would only fill the room that a change makes.
  const bool is_self_placed =
      may_place && (is_ollama() || setting_of(options, "gpu-layers") == "auto");
  if (baseline.status == Status::ok && is_self_placed &&
      uses_host(baseline.placement.value_or(Placement{})))
    return changes;
  const bool has_own_slots = counted_setting(options, "parallel").has_value();
  if (!is_ollama() && baseline.memory.pool_users.value_or(workload.batch) < workload.batch) {
    changes.push_back({.action = "a slot of this context for each user",
                       .flags = {"--batch", std::to_string(workload.batch)},
                       .apply = [](Workload& w) {
                         w.options.settings["parallel"] = std::to_string(w.batch);
                         w.options.settings.erase("ctx-size");
                       }});
  } else if (!is_ollama() && !has_own_slots && workload.batch == 1 &&
             (baseline.memory.recurrent_state_bytes || info.sliding_window)) {
    changes.push_back(
        setting_change("one slot, in place of the server's four", {{"parallel", "1"}}));
  }
  if (!has_open_context && counted_setting(options, "ctx-size") > workload.context * workload.batch)
    changes.push_back(trimmed_length(workload.context));
  if (options.attention != Attention::fused)
    changes.push_back(option_change("flash attention", "attention", "fused"));
  if (options.prefill_chunk.value_or(usual_ubatch) > small_ubatch) {
    changes.push_back(
        option_change(fmt::format("a ubatch of {}, which slows prompts", small_ubatch),
                      "prefill_chunk", std::to_string(small_ubatch)));
  }
  if (ram_left(baseline).value_or(0) < 0 && !is_ollama())
    changes.push_back(setting_change(
        "the least caching of prompts on the host",
        {{"cache-ram", "0"}, {"ctx-checkpoints", std::to_string(least_checkpoints)}}));
  if (options.kv_dtype == KvDtype::model && !options.settings.contains("cache-type-k"))
    changes.push_back(option_change("a Q8_0 KV cache", "kv_dtype", "q8_0", Harm::cache_8bit));
  return changes;
}

std::vector<Change> Model::placements(const Run& whole, double margin) const {
  const Workload workload = whole.workload.value_or(Workload{});
  const RunnerOptions& given = request.options;
  if (!whole.placement || !may_place) return {};
  if (is_ollama())
    return {setting_change("let Ollama keep a part on the CPU", {{"gpu-layers", "auto"}})};

  const auto machine = std::ranges::find(predictor.cards, whole.device.gpu, &Gpu::key);
  std::vector<Change> placements;
  if (!machine->cards.empty())
    placements = fastest_cards_first(machine->cards, *whole.placement, margin);
  if (whole.status == Status::ok) return placements;
  std::vector<Change> overflow = {overflow_to_host(*whole.placement, margin, 1)};
  if (workload.batch == 1 && !counted_setting(given, "parallel"))
    overflow.push_back(setting_change("", {{"parallel", "1"}}));
  placements.push_back(combined(overflow));
  if (workload.options.prefill_chunk == usual_ubatch &&
      (!given.prefill_chunk || !request.arguments.empty()) && workload.context >= large_ubatch) {
    overflow[0] = overflow_to_host(*whole.placement, margin, large_ubatch / usual_ubatch);
    overflow.push_back(option_change("", "prefill_chunk", std::to_string(large_ubatch)));
    placements.push_back(combined(overflow));
  }
  return placements;
}

}  // namespace memprof::llama_cpp
