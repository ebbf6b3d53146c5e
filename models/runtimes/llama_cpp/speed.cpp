#include "models/runtimes/llama_cpp/speed.hpp"

#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

/// The nominal cost of a kernel in a CUDA graph, and of a passage from one device to the next.
constexpr double operator_ms = 0.002;
constexpr double split_ms = 0.02;
/// From memory that is not pinned, over PCIe 4. Cards before Ampere have PCIe 3, at half of that.
constexpr double copy_gb_per_s = 12;
constexpr std::int64_t ampere_capability = 80;
/// The P100 comes before DP4A, which does four products of bytes in one instruction.
constexpr std::int64_t dp4a_capability = 61;
constexpr double dp4a_products = 4;
/// Two channels, between DDR4-3200's 51 and DDR5-6000's 96.
constexpr double usual_ram_gb_per_s = 80;
/// A desktop processor's, for a prompt's work that no card takes over.
constexpr double host_flops_per_s = 1e12;

/// How many times its nominal time each cause takes on real cards, by `./dev bench gguf-speed`.
double factor_of(bool is_prompt, const std::string& cause) {
  static const Json factors = parse_json(
#include "embedded/costs.json.inc"
  );
  return factors.at(is_prompt ? "prompt" : "generation").value(cause, 1.0);
}

/// As llama-bench's pp512 and tg128.
constexpr std::int64_t short_prompt = 512;
constexpr std::int64_t short_reply = 128;

/// For products with quantised weights. One token's use no tensor cores.
double quantised_flops_per_s(const Gpu& card, bool is_prompt) {
  if (is_prompt && card.compute_capability >= least_virtual_capability)
    return catalogue_ceilings(card, Dtype::fp16, Product::int8).flops_per_s;
  const double speedup = (is_prompt ? dp4a_products : 1) /
                         (card.compute_capability < dp4a_capability ? dp4a_products : 1);
  return 1e12 * card.fp32_tflops * speedup;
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
    return phase(name, tokens, real(tokens) / real(start_.prompt_tokens), length / 2,
                 &Place::prompt);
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

  /// Nominal milliseconds for one pass in one place, by cause.
  Totals times_in(std::size_t place, Totals work, bool is_prompt) const {
    const double gigabytes = (work["streamed_bytes"] + work["activation_bytes"]) / 1e9;
    Totals times = {{"passing between devices", work["splits"] * split_ms}};
    if (place == cards_.size()) {
      const double flops = work["quantised_flops"] + work["float_flops"] + work["attention_flops"];
      times["the host's memory"] = 1e3 * gigabytes / ram_gb_per_s_;
      times["the host's arithmetic"] = is_prompt ? 1e3 * flops / host_flops_per_s : 0;
      return times;
    }
    const Gpu& card = cards_[place];
    times["the card's memory"] = 1e3 * gigabytes / card.bandwidth_gb_per_s;
    times["the card's arithmetic"] =
        1e3 * (work["quantised_flops"] / quantised_flops_per_s(card, is_prompt) +
               work["float_flops"] / (1e12 * (is_prompt ? card.fp16_tflops : card.fp32_tflops)) +
               work["attention_flops"] / (1e12 * card.fp16_tflops));
    times["starting kernels"] = work["operators"] * operator_ms;
    times["copying to the card"] = work["copied_bytes"] / 1e6 / copy_gb_per_s *
                                   (card.compute_capability < ampere_capability ? 2 : 1);
    return times;
  }

  PhaseResult phase(const char* name, std::int64_t tokens, double passes, std::int64_t depth,
                    Work Place::* work) const {
    const bool is_prompt = work == &Place::prompt;
    Totals times;
    double pass_ms = 0;
    double slowest_ms = 0;
    for (std::size_t place = 0; place < start_.places.size(); ++place) {
      const double before_ms = pass_ms;
      for (const auto& [cause, ms] :
           times_in(place, at_depth(start_.places[place].*work, depth), is_prompt)) {
        times[cause] += ms * factor_of(is_prompt, cause);
        pass_ms += ms * factor_of(is_prompt, cause);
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
            .time = Timing{.source = TimeSource::estimated, .median_ms = total_ms},
            .operators = operators};
  }

  const Start& start_;
  const std::vector<Gpu>& cards_;
  double ram_gb_per_s_;
};

}  // namespace

void add_speeds(Run& run, const Start& start, const std::vector<Gpu>& cards,
                std::optional<double> given_gb_per_s) {
  const double ram_gb_per_s = given_gb_per_s.value_or(
      cards[0].shares_host_memory ? cards[0].bandwidth_gb_per_s : usual_ram_gb_per_s);
  const Pricer pricer(start, cards, ram_gb_per_s);
  const std::int64_t context = run.workload.value_or(Workload{}).context;
  run.phases = {pricer.prefill(prefill_phase, context), pricer.decode(decode_phase, context),
                pricer.prefill(early_prefill_phase, std::min(short_prompt, context)),
                pricer.decode(early_decode_phase, std::min(short_reply, context) / 2)};
  run.time_basis = {{"curves", "llama.cpp's graph and the cards' listed rates"},
                    {"host", fmt::format("RAM of {:g} GB/s", ram_gb_per_s)}};
}

}  // namespace memprof::llama_cpp
