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
/// With any of these, --fit leaves the placement alone.
constexpr std::array placing_settings = {"tensor-split", "override-tensor", "cpu-moe", "n-cpu-moe",
                                         "n-cpu-ffn"};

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
  return setting_change("let llama.cpp place it, with any overflow on the CPU",
                        {{"gpu-layers", "auto"},
                         {"fit", ""},
                         {"fit-target", fmt::format("{}", fmt::join(targets, ","))}});
}

/// The fewest of the first layers whose experts have so many bytes. Past the last, if none do.
std::int64_t layers_of_experts(const Gguf& gguf, std::int64_t bytes) {
  std::int64_t count = 0;
  for (; bytes > 0 && count <= gguf.setting("block_count"); ++count) {
    const std::string start = fmt::format("blk.{}.", count);
    for (const auto& [name, tensor] : gguf.tensors)
      bytes -= name.starts_with(start) && name.find("exps") != name.npos ? tensor.bytes : 0;
  }
  return count;
}

}  // namespace

std::vector<Change> Model::changes(const Run& baseline) const {
  const Workload workload = baseline.workload.value_or(Workload{});
  const RunnerOptions& options = workload.options;
  std::vector<Change> changes;
  // --fit would only fill the room that a change makes.
  const bool is_self_placed =
      !options.gpu_layers &&
      std::ranges::none_of(placing_settings,
                           [&](const char* key) { return options.settings.contains(key); }) &&
      (is_ollama() || setting_of(options, "gpu-layers") == "auto");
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
  // -c 0 is the model's limit.
  const auto length = counted_setting(options, "ctx-size");
  if ((length == 0 ? info.max_context : length) > workload.context * workload.batch)
    changes.push_back(trimmed_length(workload.context));
  if (options.attention != Attention::fused)
    changes.push_back(option_change("flash attention", "attention", "fused"));
  // An input for embeddings must fit in one ubatch.
  const bool embeds = options.settings.contains("embedding") || options.settings.contains("rerank");
  if (options.prefill_chunk.value_or(usual_ubatch) > small_ubatch && !embeds) {
    changes.push_back(
        option_change(fmt::format("a ubatch of {}, which slows prompts", small_ubatch),
                      "prefill_chunk", std::to_string(small_ubatch)));
  }
  if (spare_ram(baseline).value_or(0) < 0 && !is_ollama())
    changes.push_back(setting_change(
        "the least caching of prompts on the host",
        {{"cache-ram", "0"}, {"ctx-checkpoints", std::to_string(least_checkpoints)}}));
  if (options.kv_dtype == KvDtype::model && !options.settings.contains("cache-type-k"))
    changes.push_back(option_change("a Q8_0 KV cache", "kv_dtype", "q8_0", Harm::cache_8bit));
  // Whoever gave a command wants its own flags.
  const std::map<std::string, Words> theirs = {{"--batch", {"-np"}},
                                               {"--context", {"-c"}},
                                               {"--prefill-chunk", {"-ub"}},
                                               {"--kv-dtype", {"-ctk", "q8_0", "-ctv"}}};
  for (Change& change : changes) {
    if (request.arguments.empty() || !theirs.contains(change.flags[0])) continue;
    const std::string value = change.flags.back();
    (change.flags = theirs.at(change.flags[0])).push_back(value);
  }
  return changes;
}

Change Model::unplaced() const {
  return {.action = "every layer on the cards",
          .flags = {"-ngl", "all"},
          .apply = [this](Workload& workload) {
            for (const char* key : placing_settings) workload.options.settings.erase(key);
            workload.options.gpu_layers = all_layers;
          }};
}

std::vector<Change> Model::placements(const Run& whole, double margin) const {
  const Workload workload = whole.workload.value_or(Workload{});
  const RunnerOptions& given = request.options;
  if (!whole.placement) return {};
  if (is_ollama())
    return {setting_change("let Ollama keep a part on the CPU", {{"gpu-layers", "auto"}})};

  const auto machine = std::ranges::find(predictor.cards, whole.device.gpu, &Gpu::key);
  std::vector<Change> placements;
  const bool names_cards =
      given.settings.contains("device") || given.settings.contains("split-mode");
  if (!machine->cards.empty() && !names_cards)
    placements = fastest_cards_first(machine->cards, *whole.placement, margin);
  if (whole.status == Status::ok) return placements;
  if (given.settings.contains("n-cpu-moe") && machine->cards.empty()) {
    // The card's compute buffer grows by about a layer, to take the copies of a prompt's experts.
    const std::int64_t least =
        layers_of_experts(source.gguf, std::llround(margin * real(machine->capacity_bytes)) -
                                           spare_bytes(whole.placement->cards[0]));
    for (std::int64_t count = least; count < least + 3 && count < all_layers; ++count)
      placements.push_back(
          setting_change(fmt::format("the experts of {} on the CPU", counted(count, "layer")),
                         {{"n-cpu-moe", std::to_string(count)}}));
    if (!placements.empty()) return placements;
  }
  const auto overflow = [&](std::int64_t ubatch) {
    std::vector<Change> parts = {overflow_to_host(*whole.placement, margin, ubatch / usual_ubatch)};
    if (workload.batch == 1 && !counted_setting(given, "parallel"))
      parts.push_back(setting_change("", {{"parallel", "1"}}));
    if (ubatch != usual_ubatch)
      parts.push_back(option_change("", "prefill_chunk", std::to_string(ubatch)));
    if (ubatch != usual_ubatch) parts.back().flags[0] = "-ub";
    return combined(parts);
  };
  const bool is_ubatch_open =
      !given.prefill_chunk ||
      (!request.arguments.empty() && !flag_table().sets(request.arguments, "prefill_chunk"));
  if (is_ubatch_open && workload.context >= large_ubatch)
    placements.push_back(overflow(large_ubatch));
  placements.push_back(overflow(usual_ubatch));
  return placements;
}

}  // namespace memprof::llama_cpp
