#include "models/runtimes/vllm/start.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/bisect.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "models/footprint/footprint.hpp"
#include "models/runtimes/vllm/overheads.hpp"
#include "models/runtimes/vllm/pool.hpp"

namespace memprof::vllm {
namespace {

/// What the sizing after warm-up keeps free besides the step: this, or this share of the step.
constexpr std::int64_t least_margin_bytes = gib;
constexpr double margin_of_step = 0.75;
/// profile_cudagraph_memory extrapolates from two graphs. At the median of six public logs, that
/// comes to this share of what the rules give for all.
constexpr double estimated_share = 0.6;
/// A pool by these rules can be off by this much. docs/evidence.md has the starts.
constexpr std::int64_t pool_error_bytes = 384 * mib;

/// A setting that we advise leaves so many of those.
constexpr std::int64_t safe_errors = 3;
constexpr std::int64_t context_step = 256;
/// A narrow layer takes a page only once in several blocks.
constexpr std::int64_t sampled_blocks = 16;

double two_places_down(double share) { return std::floor(100 * share) / 100; }

/// A stage has its part of each group of layers, and its block holds the largest of those.
std::int64_t block_bytes_of(const Pipeline& pipeline, const Stage& stage, const Paging& paging) {
  const std::int64_t own = std::ssize(stage.loaded.share.layers);
  const std::int64_t all = std::ssize(pipeline.cached.share.layers);
  if (paging.block_pages == 0) return divide_up(paging.block_bytes * own, all);
  return paging.block_bytes / paging.block_pages * divide_up(paging.block_pages * own, all);
}

/// One GPU of one stage.
class Rank {
 public:
  Rank(const Pipeline& pipeline, const Stage& stage, const Paging& paging, const Workload& workload,
       const Gpu& gpu)
      : costs(overheads_of(pipeline, stage, workload, gpu)),
        weights_bytes(stage.loaded.weights_bytes),
        block_bytes(block_bytes_of(pipeline, stage, paging)),
        free_bytes(gpu.capacity_bytes - costs.at_start_bytes),
        version_(&version_of(workload.options)),
        counts_graphs_(version_->sets_graphs_aside(pipeline.whole.share)),
        capacity_bytes_(gpu.capacity_bytes) {}

  /// The peak that it keeps room for.
  std::int64_t step_bytes(bool is_first_start = true) const {
    return std::max(costs.step_bytes, is_first_start ? costs.compiling_bytes : 0);
  }
  std::int64_t kept_bytes() const { return std::max(step_bytes(), costs.reserved_bytes); }

  /// What a budget leaves for the pool.
  std::int64_t room(std::int64_t budget_bytes, bool is_first_start = true) const {
    const std::int64_t step = step_bytes(is_first_start);
    if (!version_->measures_after_warm_up)
      return budget_bytes - held_bytes() + uncounted_bytes() - step;
    const std::int64_t margin =
        std::max<std::int64_t>(least_margin_bytes, std::llround(margin_of_step * real(step)));
    return std::min(budget_bytes, free_bytes - margin) - held_bytes() -
           std::max(step, costs.reserved_bytes);
  }
  std::int64_t blocks(std::int64_t budget_bytes) const { return room(budget_bytes) / block_bytes; }

  /// The largest budget with which it starts, and the largest with which it surely does.
  std::int64_t largest_budget() const {
    return version_->measures_after_warm_up ? capacity_bytes_ : free_bytes - uncounted_bytes();
  }
  std::int64_t safe_budget() const {
    return largest_budget() - (version_->measures_after_warm_up ? 0 : costs.step_bytes);
  }

  Overheads costs;
  std::int64_t weights_bytes;
  std::int64_t block_bytes;
  std::int64_t free_bytes;

 private:
  /// All that it holds once it has started, but for the pool and what it held at first.
  std::int64_t held_bytes() const {
    return weights_bytes + costs.workspace_bytes + costs.graph_pool_bytes +
           sum_of(costs.outside_parts) - costs.at_start_bytes;
  }

  /// What its graphs take on top of its budget.
  std::int64_t uncounted_bytes() const {
    if (version_->measures_after_warm_up) return 0;
    const auto listed = costs.outside_parts.find("graphs");
    const std::int64_t graphs =
        costs.graph_pool_bytes + (listed != costs.outside_parts.end() ? listed->second : 0);
    return graphs - (counts_graphs_ ? std::llround(estimated_share * real(graphs)) : 0);
  }

  const Version* version_;
  bool counts_graphs_;
  std::int64_t capacity_bytes_;
};

class Starter {
 public:
  Starter(const Pipeline& pipeline, const Workload& workload, const Gpu& gpu)
      : pipeline_(pipeline),
        workload_(workload),
        gpu_(gpu),
        paging_(paging_of(pipeline.cached, workload)),
        budget_bytes_(budget_for(workload.options.gpu_memory_utilization.value_or(0))),
        worst_(worst_rank()) {}

  Start start() const {
    Start start;
    const Overheads& costs = worst_.costs;
    const std::int64_t blocks = worst_.blocks(budget_bytes_);
    start.options = workload_.options;
    start.dtype = pipeline_.whole.dtype;
    start.weights_bytes = worst_.weights_bytes;
    start.activation_bytes = worst_.kept_bytes();
    start.workspace_bytes = costs.workspace_bytes + costs.graph_pool_bytes;
    start.outside_parts = costs.outside_parts;
    start.pool_bytes = blocks * worst_.block_bytes;
    start.later_pool_bytes = worst_.room(budget_bytes_, /*is_first_start=*/false);
    start.error_bytes = pool_error_bytes;
    start.user_bytes = user_bytes(workload_.context);
    start.pool_users = std::max(0.0, real(blocks) / real(paging_.blocks_a_user));
    start.least_pool_bytes = std::max(start.user_bytes, blocks_for_states() * worst_.block_bytes);
    start.largest_utilization = share_of(worst_.safe_budget());
    // With fewer sequences the pool only grows. The error is allowed for, so that it does start.
    if (blocks_for_states() > 0) {
      start.most_sequences = std::max<std::int64_t>(
          1, (start.pool_bytes - safe_errors * pool_error_bytes) / worst_.block_bytes);
    }
    const std::string& unloadable = pipeline_.whole.refusal;
    start.refusal = unloadable.empty() ? why_not(start) : unloadable;
    start.lacks_pool = unloadable.empty() && start.pool_bytes < start.least_pool_bytes;
    add_remarks(start);
    return start;
  }

  std::int64_t user_bytes(std::int64_t context) const {
    Workload shorter = workload_;
    shorter.context = context;
    return paging_of(pipeline_.cached, shorter).blocks_a_user * worst_.block_bytes;
  }

  /// A block of the simulation is what a sequence of `context` takes to grow by one of vLLM's.
  traffic::Policy policy(std::int64_t pool_bytes, std::int64_t context) const {
    const RunnerOptions& options = workload_.options;
    const std::int64_t tokens = paging_.block_tokens;
    const auto growth_after = [&](std::int64_t held) {
      return (user_bytes(held + sampled_blocks * tokens) - user_bytes(held)) / sampled_blocks;
    };
    const std::int64_t each = std::max<std::int64_t>(1, growth_after(context));
    return {
        .caches_prefixes = caches_prefixes(pipeline_.whole.share, options),
        .overlaps = version_of(options).steps_in_flight > 1,
        .step_tokens = options.prefill_chunk.value_or(0),
        .sequences = options.max_num_seqs.value_or(0),
        .block_tokens = tokens,
        .blocks = pool_bytes / each,
        .first_extra_blocks = std::max<std::int64_t>(0, divide_up(user_bytes(tokens), each) - 1),
        .further_extra_blocks =
            std::max<std::int64_t>(0, divide_up(growth_after(tokens), each) - 1),
        .most_extra_blocks =
            std::max<std::int64_t>(0, user_bytes(context) / each - divide_up(context, tokens)),
        .guesses = pipeline_.draft_tokens};
  }

 private:
  std::int64_t budget_for(double share) const {
    return std::llround(share * real(gpu_.capacity_bytes));
  }
  double share_of(std::int64_t budget_bytes) const {
    return two_places_down(real(budget_bytes) / real(gpu_.capacity_bytes));
  }

  /// Every rank gets the number of blocks of the one with the fewest.
  Rank worst_rank() const {
    std::vector<Rank> ranks;
    ranks.reserve(pipeline_.stages.size());
    for (const Stage& stage : pipeline_.stages)
      ranks.emplace_back(pipeline_, stage, paging_, workload_, gpu_);
    return std::ranges::min(ranks, {}, [&](const Rank& one) { return one.blocks(budget_bytes_); });
  }

  /// To capture a decode step, each sequence of a recurrent model needs a block (vLLM's
  /// resolve_cudagraph_mode_and_sizes).
  std::int64_t blocks_for_states() const {
    const RunnerOptions& options = workload_.options;
    const bool checks =
        version_of(options).needs_state_blocks && !options.enforce_eager.value_or(false);
    return checks && has_mixer<LinearAttentionSpec>(pipeline_.whole.share)
               ? options.max_num_seqs.value_or(0)
               : 0;
  }

  void add_remarks(Start& start) const {
    const RunnerOptions& options = workload_.options;
    const Shard& whole = pipeline_.whole;
    if (float_dtype(whole.share, workload_.dtype) == Dtype::bf16 &&
        gpu_.compute_capability < ampere) {
      start.notes.push_back(fmt::format("This card has no BF16, so vLLM runs the model in {}.",
                                        whole.floats() == Dtype::fp32 ? "FP32" : "FP16"));
    }
    start.notes.push_back(fmt::format(
        "Started with --gpu-memory-utilization {} --max-num-seqs {} --max-num-batched-tokens {}.",
        options.gpu_memory_utilization.value_or(0), options.max_num_seqs.value_or(0),
        options.prefill_chunk.value_or(0)));
    if (start.pool_bytes > 0 && worst_.step_bytes() > worst_.step_bytes(/*is_first_start=*/false)) {
      start.notes.push_back("A later start, which finds its compilation cached, has a pool of " +
                            format_size(start.later_pool_bytes) + ".");
    }
    if (start.refusal.empty() && budget_bytes_ > worst_.safe_budget()) {
      start.findings.push_back(
          {.code = std::string(FindingCode("too_close").text),
           .text = fmt::format(
               "Its graphs leave so little that fragmentation can fail its sampler's warm-up, "
               "which these rules cannot foresee. --gpu-memory-utilization {} leaves room.",
               start.largest_utilization)});
    }
    if (!worst_.costs.unchecked.empty()) {
      start.findings.push_back(
          {.code = std::string(FindingCode("unchecked_rules").text),
           .text = fmt::format("The rules for {} are checked against no real start of this vLLM, "
                               "so its pool may be smaller.",
                               worst_.costs.unchecked)});
    }
  }

  std::string why_pool_is_short(const Start& start) const {
    const double largest = share_of(worst_.largest_budget());
    std::vector<std::string> remedies;
    if (worst_.room(budget_for(largest)) >= start.user_bytes)
      remedies.push_back(fmt::format("raise --gpu-memory-utilization to {}", largest));
    if (start.pool_bytes <= 0) {
      if (worst_.free_bytes - start.weights_bytes > least_margin_bytes + start.user_bytes)
        remedies.emplace_back(
            "lower --max-num-seqs and --max-num-batched-tokens, add --enforce-eager");
      remedies.emplace_back("use smaller weights or a larger --tensor-parallel-size");
      return fmt::format("its {} of weights and its largest step leave no KV cache; {}",
                         format_size(start.weights_bytes), joined(remedies, ", or "));
    }
    const std::int64_t steps =
        last_fitting(1, divide_up(workload_.context, context_step), [&](auto step) {
          return user_bytes(context_step * step) <= start.pool_bytes - pool_error_bytes;
        });
    remedies.insert(remedies.begin(),
                    steps > 0 ? fmt::format("lower --max-model-len to {}", context_step * steps)
                              : "use smaller weights or a larger --tensor-parallel-size");
    return fmt::format("one request needs {} of KV cache, and the pool has {}; {}",
                       format_size(start.user_bytes), format_size(start.pool_bytes),
                       joined(remedies, ", or "));
  }

  std::string why_not(const Start& start) const {
    const RunnerOptions& options = workload_.options;
    if (options.prefill_chunk < options.max_num_seqs)
      return "--max-num-batched-tokens must be at least --max-num-seqs";
    if (start.pool_users < 1) return why_pool_is_short(start);
    if (start.pool_bytes < start.least_pool_bytes) {
      return fmt::format(
          "each of its {} sequences needs a block for its recurrent state, and the pool has {}; "
          "lower --max-num-seqs to {}",
          blocks_for_states(), start.pool_bytes / worst_.block_bytes,
          start.most_sequences.value_or(1));
    }
    if (budget_bytes_ <= worst_.largest_budget()) return "";
    return fmt::format(
        "{}; lower --gpu-memory-utilization to {}",
        budget_bytes_ > worst_.free_bytes
            ? fmt::format("it asks for {}, and {} is free", format_size(budget_bytes_),
                          format_size(worst_.free_bytes))
            : "its graphs come on top of its share, and leave too little for its sampler's warm-up",
        share_of(worst_.largest_budget()));
  }

  const Pipeline& pipeline_;
  const Workload& workload_;
  const Gpu& gpu_;
  Paging paging_;
  std::int64_t budget_bytes_;
  Rank worst_;
};

}  // namespace

Start start_by_rule(const Pipeline& pipeline, const Workload& workload, const Gpu& gpu) {
  Workload longest = workload;
  longest.context = max_model_len(workload);
  const Starter starter(pipeline, longest, gpu);
  Start start = starter.start();
  start.user_bytes = starter.user_bytes(workload.context);
  start.pool_users = std::max(0.0, real(start.pool_bytes) / real(start.user_bytes));
  start.serving = {.policy = starter.policy(start.pool_bytes, workload.context),
                   .shares_experts = has_experts(pipeline.whole.share)};
  return start;
}

}  // namespace memprof::vllm
