#include "models/runtimes/sglang/start.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/bisect.hpp"
#include "models/runtimes/sglang/overheads.hpp"
#include "models/runtimes/sglang/refusals.hpp"
#include "models/runtimes/vllm/weights.hpp"
#include "profile/finding_codes.hpp"
#include "profile/runs.hpp"

namespace memprof::sglang {
namespace {

/// By so much the rules can miss the pool, and what comes after it. docs/runtimes/sglang.md has the
/// starts.
constexpr std::int64_t pool_error_bytes = 384 * mib;
constexpr double pool_error_of_weights = 0.01;
constexpr std::int64_t stranded_error_divisor = 4;
constexpr std::int64_t least_rest_error_bytes = 256 * mib;
constexpr double rest_error_share = 0.2;
/// With less to spare, a model that takes images gets a warning.
constexpr std::int64_t image_room_bytes = 2 * gib;

constexpr std::int64_t hundredths = 100;

/// One GPU of one stage, once the server has run its largest step.
struct Rank {
  std::int64_t weights_bytes = 0;
  std::int64_t pool_bytes = 0;
  Overheads costs;
  /// What the weights and the pools leave, and what it needs of that.
  std::int64_t left_bytes = 0;
  std::int64_t needed_bytes = 0;

  std::int64_t spare_bytes() const { return left_bytes - needed_bytes; }
  std::int64_t error_bytes() const {
    return std::max<std::int64_t>(least_rest_error_bytes,
                                  std::llround(rest_error_share * real(needed_bytes)));
  }
};

class Starter {
 public:
  Starter(const Loaded& loaded, const Settings& settings, const Workload& workload, const Gpu& gpu)
      : loaded_(loaded),
        settings_(settings),
        workload_(workload),
        options_(workload.options),
        gpu_(gpu),
        early_(early_costs(loaded.whole, settings, options_, gpu)) {}

  double safe_fraction() const {
    return real(last_fitting(1, hundredths - 1,
                             [&](std::int64_t share) {
                               const Rank rank =
                                   tightest(pools_for(budget_bytes(real(share) / hundredths)));
                               return rank.spare_bytes() >= rank.error_bytes();
                             })) /
           hundredths;
  }

  Start start() const {
    const std::int64_t budget = budget_bytes(settings_.fraction);
    const Pools pools = pools_for(budget);
    const Rank rank = tightest(pools);
    Start start{.options = options_,
                .dtype = loaded_.dtype,
                .weights_bytes = rank.weights_bytes,
                .activation_bytes = rank.costs.step_bytes,
                .workspace_bytes =
                    rank.costs.workspace_bytes + settings_.embedding_bytes + loaded_.stranded_bytes,
                .outside_parts = early_.parts,
                .pool_bytes = budget > 0 ? rank.pool_bytes : budget,
                .pool_users = pools.shortage.empty() ? pools.users : 0};
    start.outside_parts["graphs"] = rank.costs.graph_bytes;
    std::erase_if(start.outside_parts, [](const auto& part) { return part.second == 0; });
    start.options.gpu_memory_utilization = settings_.fraction;
    start.options.prefill_chunk = settings_.step_tokens;
    start.options.max_num_seqs = std::max<std::int64_t>(1, pools.fixed_requests);
    start.options.kv_dtype = settings_.kv_dtype;
    add_needs(start, pools, budget);
    start.serving = serving_of(pools);

    start.refusal = why_unloadable(loaded_, settings_, options_, gpu_,
                                   gpu_.capacity_bytes - early_.loaded_bytes);
    if (start.refusal.empty() && !pools.shortage.empty()) {
      start.lacks_pool = true;
      start.refusal = fmt::format(
          "its {} of weights leave {} under --mem-fraction-static {:.3f}; {}",
          format_size(rank.weights_bytes), pools.shortage, settings_.fraction, remedy());
    } else if (start.refusal.empty() && rank.spare_bytes() < -rank.error_bytes()) {
      start.refusal = fmt::format(
          "--mem-fraction-static {:.3f} leaves {}, and its graphs, its buffers and its largest "
          "prefill step need {}; {}",
          settings_.fraction, format_size(std::max<std::int64_t>(0, rank.left_bytes)),
          format_size(rank.needed_bytes), remedy());
    }
    add_remarks(start, pools, rank);
    return start;
  }

 private:
  std::int64_t heaviest_bytes() const {
    return std::ranges::max_element(loaded_.stages, {}, &Stage::weights_bytes)->weights_bytes;
  }

  // _profile_available_bytes. Every rank goes by the one with the least free.
  std::int64_t budget_bytes(double fraction) const {
    const std::int64_t draft =
        settings_.version->loads_draft_first ? loaded_.draft_bytes + loaded_.lent_bytes : 0;
    return gpu_.capacity_bytes - early_.loaded_bytes - heaviest_bytes() - draft -
           settings_.embedding_bytes - settings_.feature_bytes - loaded_.stranded_bytes -
           std::llround(real(gpu_.capacity_bytes - early_.at_start_bytes) * (1 - fraction));
  }
  Pools pools_for(std::int64_t budget) const {
    return divide_budget(budget, loaded_, settings_, workload_);
  }

  Rank tightest(const Pools& pools) const {
    std::vector<Rank> ranks;
    for (const Stage& stage : loaded_.stages) {
      Rank rank{.weights_bytes = stage.weights_bytes + (stage.is_last ? loaded_.draft_bytes : 0),
                .pool_bytes = pools.stage_bytes[ranks.size()],
                .costs = overheads_of(loaded_, stage, settings_, pools, options_, gpu_)};
      rank.left_bytes = gpu_.capacity_bytes - early_.loaded_bytes - rank.weights_bytes -
                        rank.pool_bytes - settings_.embedding_bytes - loaded_.stranded_bytes;
      rank.needed_bytes = sum_of(early_.parts) - early_.loaded_bytes + rank.costs.workspace_bytes +
                          rank.costs.graph_bytes + rank.costs.step_bytes;
      ranks.push_back(rank);
    }
    return std::ranges::min(ranks, {}, &Rank::spare_bytes);
  }

  /// A user's share of the pools is what more of them would take for each further one.
  void add_needs(Start& start, const Pools& pools, std::int64_t budget) const {
    const Pools ample = pools_for(std::max<std::int64_t>(budget, 0) + gpu_.capacity_bytes);
    const double gained = ample.growing_users - pools.growing_users;
    start.error_bytes = pool_error_bytes + loaded_.stranded_bytes / stranded_error_divisor +
                        std::llround(pool_error_of_weights * real(heaviest_bytes()));
    start.user_bytes = std::max<std::int64_t>(
        1, std::llround(pools.shortage.empty() && pools.users > 0
                            ? real(start.pool_bytes) / pools.growing_users
                            : real(gpu_.capacity_bytes) / std::max(gained, 1.0)));
    start.least_pool_bytes = start.user_bytes;
  }

  Serving serving_of(const Pools& pools) const {
    // Where windows have a pool of their own, that may be the first to fill.
    const std::int64_t tokens = pools.window_tokens > 0
                                    ? std::llround(pools.users * real(workload_.context))
                                    : pools.tokens;
    return {
        .policy = {.mixes_prompts = false,
                   .caches_prefixes = !is_set(options_, "disable-radix-cache"),
                   .overlaps = !is_set(options_, "disable-overlap-schedule") && options_.pp == 1,
                   .step_tokens = settings_.step_tokens,
                   .sequences = pools.requests,
                   .block_tokens = settings_.page_tokens,
                   .blocks = tokens / settings_.page_tokens,
                   .guesses = settings_.speculation.steps},
        .shares_experts = shares_experts(options_),
        .graph_sequences = settings_.graph_requests};
  }

  std::string remedy() const {
    const double safe = safe_fraction();
    if (pools_for(budget_bytes(safe)).shortage.empty())
      return fmt::format("{} --mem-fraction-static to {}",
                         safe < settings_.fraction ? "lower" : "raise", safe);
    return "lower --chunked-prefill-size and --max-running-requests, or use smaller weights or a "
           "larger --tp-size";
  }

  std::string unchecked_part() const {
    const ModelSpec& model = loaded_.whole;
    if (has_sparse_latent(model)) return "sparse attention";
    if (gpu_.compute_capability < vllm::ampere && settings_.attention == "triton")
      return "Triton's attention on Turing";
    return model.stored && has_experts(model) && gpu_.compute_capability >= vllm::blackwell
               ? "quantised experts on Blackwell"
               : "";
  }

  void add_remarks(Start& start, const Pools& pools, const Rank& rank) const {
    start.notes.push_back(fmt::format(
        "Started with --mem-fraction-static {:.3f} and --chunked-prefill-size {}, it would log "
        "max_total_num_tokens={} and max_running_requests={}.",
        settings_.fraction, settings_.step_tokens * joined_replicas(options_), pools.tokens,
        pools.requests));
    if (!start.refusal.empty()) return;
    const auto remark = [&](FindingCode code, std::string text) {
      start.findings.push_back({.code = std::string(code.text), .text = std::move(text)});
    };
    if (rank.spare_bytes() < rank.error_bytes()) {
      remark(
          "too_close",
          fmt::format("--mem-fraction-static {:.3f} leaves {}, and its graphs, its buffers and its "
                      "largest prefill step need about {}. To be sure, {}.",
                      settings_.fraction, format_size(rank.left_bytes),
                      format_size(rank.needed_bytes), remedy()));
    } else if (settings_.takes_images && rank.spare_bytes() < image_room_bytes) {
      remark(
          "vision_pass",
          fmt::format("SGLang sets nothing aside to encode an image, and only {} is spare. A large "
                      "one can need more; lower --mem-fraction-static to serve those.",
                      format_size(rank.spare_bytes())));
    }
    if (const std::string part = unchecked_part(); !part.empty()) {
      remark("unchecked_rules",
             fmt::format("The rules for {} are checked against no start of SGLang with its usual "
                         "kernels, so its pool may be smaller.",
                         part));
    }
  }

  const Loaded& loaded_;
  const Settings& settings_;
  const Workload& workload_;
  const RunnerOptions& options_;
  const Gpu& gpu_;
  EarlyCosts early_;
};

}  // namespace

Start start_by_rule(const Loaded& loaded, const Settings& settings, const Workload& workload,
                    const Gpu& gpu) {
  return Starter(loaded, settings, workload, gpu).start();
}

double safe_fraction(const Loaded& loaded, const Settings& settings, const Workload& workload,
                     const Gpu& gpu) {
  return Starter(loaded, settings, workload, gpu).safe_fraction();
}

}  // namespace memprof::sglang
