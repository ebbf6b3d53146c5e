#include "models/runtimes/llama_cpp/speed.hpp"

#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

/// What each part of a pass costs. `./dev bench gguf-speed` fits these to real cards' rates.
struct Costs {
  /// Times what the listed bandwidth and the listed rate of arithmetic would allow.
  double card_memory;
  double card_arithmetic;
  double host_memory;
  double card_operator_us;
  /// For each passage from one device to the next, and each GB of weights that is copied over.
  double split_us;
  double copied_gb_ms;
  /// The 90th percentile of the error, for the likely range.
  double error;
};
constexpr Costs generation_costs{1, 1, 1, 2, 20, 80, 0.3};
constexpr Costs prompt_costs{1, 2, 1, 2, 20, 80, 0.5};
/// A desktop processor's, for a prompt's work that no card takes over.
constexpr double host_flops_per_s = 1e12;

/// As llama-bench's pp512 and tg128.
constexpr std::int64_t short_prompt = 512;
constexpr std::int64_t short_reply = 128;

/// For a prompt: on tensor cores, or by DP4A, which does four products at a time.
double quantised_flops_per_s(const Gpu& card) {
  constexpr std::int64_t dp4a_capability = 61;
  if (card.compute_capability >= least_virtual_capability)
    return catalogue_ceilings(card, Dtype::fp16, Product::int8).flops_per_s;
  return 1e12 * (card.compute_capability == dp4a_capability ? 4 * card.fp32_tflops : card.fp16_tflops);
}

class Pricer {
 public:
  Pricer(const Start& start, const std::vector<Gpu>& cards, double ram_gb_per_s)
      : start_(start), cards_(cards), ram_gb_per_s_(ram_gb_per_s) {}

  PhaseResult decode(const char* name, std::int64_t depth) const {
    return phase(name, start_.sequences, 1, depth, &Place::generation);
  }

  PhaseResult prefill(const char* name, std::int64_t length) const {
    const std::int64_t tokens = std::max(length * start_.sequences, start_.prompt_tokens);
    return phase(name, tokens, real(tokens) / real(start_.prompt_tokens), length / 2, &Place::prompt);
  }

 private:
  /// The graph attends to a full cache, of which only `depth` cells, or a window, are in use.
  Totals at_depth(const Work& work, std::int64_t depth) const {
    Totals totals = work.fixed;
    for (const auto& [count, part] : work.by_cells) {
      const std::int64_t cells = std::stoll(count);
      const bool has_window = start_.window > 0 && cells < start_.slot_context;
      const std::int64_t used = std::min({cells, depth, has_window ? start_.window : cells});
      for (const auto& [name, amount] : part) totals[name] += amount * real(used) / real(cells);
    }
    return totals;
  }

  /// Milliseconds for one pass in one place, by cause.
  Totals times_in(std::size_t place, Totals work, const Costs& costs) const {
    const bool is_prompt = &costs == &prompt_costs;
    const double gigabytes = (work["streamed_bytes"] + work["activation_bytes"]) / 1e9;
    const double flops = work["quantised_flops"] + work["float_flops"];
    Totals times = {{"passing between devices", work["splits"] * costs.split_us / 1e3},
                    {"copying to the card", work["copied_bytes"] / 1e9 * costs.copied_gb_ms}};
    if (place == cards_.size()) {
      times["the host's memory"] = 1e3 * gigabytes / ram_gb_per_s_ * costs.host_memory;
      times["the host's arithmetic"] = is_prompt ? 1e3 * flops / host_flops_per_s : 0;
      return times;
    }
    const Gpu& card = cards_[place];
    // One token's kernels use no tensor cores.
    const double seconds = is_prompt ? work["quantised_flops"] / quantised_flops_per_s(card) +
                                           work["float_flops"] / (card.fp16_tflops * 1e12)
                                     : work["quantised_flops"] / (card.fp32_tflops * 1e12);
    times["the card's memory"] = 1e3 * gigabytes / card.bandwidth_gb_per_s * costs.card_memory;
    times["the card's arithmetic"] = 1e3 * seconds * costs.card_arithmetic;
    times["starting kernels"] = work["operators"] * costs.card_operator_us / 1e3;
    return times;
  }

  PhaseResult phase(const char* name, std::int64_t tokens, double passes, std::int64_t depth, Work Place::* work) const {
    const Costs& costs = work == &Place::prompt ? prompt_costs : generation_costs;
    Totals times;
    double pass_ms = 0;
    double slowest_ms = 0;
    for (std::size_t place = 0; place < start_.places.size(); ++place) {
      const double before_ms = pass_ms;
      for (const auto& [cause, ms] : times_in(place, at_depth(start_.places[place].*work, depth), costs)) {
        times[cause] += ms;
        pass_ms += ms;
      }
      slowest_ms = std::max(slowest_ms, pass_ms - before_ms);
    }
    const double total_ms = pass_ms + (passes - 1) * (start_.is_pipelined ? slowest_ms : pass_ms);
    PhaseOperators operators;
    for (const auto& [cause, ms] : times) {
      if (ms > 0) operators.top.push_back({.name = cause, .total_ms = ms * total_ms / pass_ms});
    }
    std::ranges::sort(operators.top, std::greater(), &KernelTime::total_ms);
    return {.name = name,
            .tokens = tokens,
            .time = Timing{.source = TimeSource::estimated,
                           .median_ms = total_ms,
                           .low_ms = total_ms / (1 + costs.error),
                           .high_ms = total_ms * (1 + costs.error)},
            .operators = operators};
  }

  const Start& start_;
  const std::vector<Gpu>& cards_;
  double ram_gb_per_s_;
};

}  // namespace

void add_speeds(Run& run, const Start& start, const std::vector<Gpu>& cards, double ram_gb_per_s) {
  const Pricer pricer(start, cards, ram_gb_per_s);
  const std::int64_t context = run.workload.value_or(Workload{}).context;
  run.phases = {pricer.prefill(prefill_phase, context), pricer.decode(decode_phase, context),
                pricer.prefill(early_prefill_phase, std::min(short_prompt, context)),
                pricer.decode(early_decode_phase, std::min(short_reply, context) / 2)};
  run.time_basis = {{"curves", "llama.cpp's graph and the cards' listed rates"},
                    {"host", fmt::format("RAM of {:g} GB/s", ram_gb_per_s)}};
}

}  // namespace memprof::llama_cpp
