#include "models/runtimes/vllm/start.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/bisect.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "models/footprint/footprint.hpp"
#include "models/runtimes/vllm/overheads.hpp"

namespace memprof::vllm {
namespace {

/// What the sizing after warm-up keeps free besides the step: this, or this share of the step.
constexpr std::int64_t least_margin_bytes = gib;
constexpr double margin_of_step = 0.75;

/// EngineArgs.get_batch_defaults: the cards that get more sequences and a larger step.
constexpr std::int64_t large_card_bytes = 70 * gib;
constexpr std::int64_t largest_card_bytes = 160 * gib;
constexpr std::int64_t context_step = 256;

double two_places_down(double share) { return std::floor(100 * share) / 100; }

class Starter {
 public:
  Starter(const Shard& model, const Workload& workload, const Gpu& gpu)
      : model_(model),
        workload_(workload),
        gpu_(gpu),
        measures_(version_of(workload.options).measures_after_warm_up),
        costs_(overheads_of(model, workload, gpu)),
        paging_(paging_of(model, workload)),
        free_bytes_(gpu.capacity_bytes - costs_.at_start_bytes),
        utilization_(workload.options.gpu_memory_utilization.value_or(0)),
        budget_bytes_(std::llround(utilization_ * real(gpu.capacity_bytes))) {}

  Start start() const {
    const std::int64_t blocks = room(budget_bytes_) / paging_.block_bytes;
    Start start{.options = workload_.options,
                .activation_bytes = costs_.step_bytes,
                .workspace_bytes = costs_.workspace_bytes + costs_.graph_pool_bytes,
                .outside_parts = costs_.outside_parts,
                .pool_bytes = blocks * paging_.block_bytes,
                .user_bytes = paging_.blocks_a_user * paging_.block_bytes,
                .pool_users = std::max(0.0, real(blocks) / real(paging_.blocks_a_user))};
    start.least_pool_bytes = std::max(start.user_bytes, blocks_for_states() * paging_.block_bytes);
    const std::int64_t safe = largest_budget() - (measures_ ? 0 : costs_.step_bytes);
    start.largest_utilization = two_places_down(real(safe) / real(gpu_.capacity_bytes));
    start.is_warm_up_tight = budget_bytes_ > safe;
    // With fewer sequences the pool only grows. The error is allowed for, so that it does start.
    if (blocks_for_states() > 0)
      start.most_sequences =
          std::max<std::int64_t>(1, (start.pool_bytes - pool_error_bytes) / paging_.block_bytes);
    if (const char* part = unchecked_part()) {
      start.caveat = fmt::format(
          "The rules for {} are checked against no real start of this vLLM, so its pool may be "
          "smaller.",
          part);
    }
    start.refusal = model_.refusal.empty() ? why_not(start) : model_.refusal;
    start.lacks_pool = model_.refusal.empty() && start.pool_bytes < start.least_pool_bytes;
    return start;
  }

 private:
  /// To capture a decode step, each sequence of a recurrent model needs a block (vLLM's
  /// resolve_cudagraph_mode_and_sizes). Model Runner V1 captures fewer sizes instead.
  std::int64_t blocks_for_states() const {
    const RunnerOptions& options = workload_.options;
    const bool checks = version_of(options).has_runner_v2 && !options.enforce_eager.value_or(false);
    return checks && has_mixer<LinearAttentionSpec>(model_.share) ? options.max_num_seqs.value_or(0)
                                                                  : 0;
  }

  /// What the real engine cannot start with above the virtual GPU, if anything.
  const char* unchecked_part() const {
    if (gpu_.compute_capability == blackwell) return "this card";
    if (!measures_) return nullptr;
    for (const LayerSpec& layer : model_.share.layers) {
      if (std::holds_alternative<LinearAttentionSpec>(layer.mixer)) return "recurrent layers";
      if (gpu_.compute_capability == hopper && layer.experts && !model_.is_mxfp4(*layer.experts))
        return "experts on this card";
    }
    if (gpu_.compute_capability != hopper || model_.dtype != Dtype::stored) return nullptr;
    for (const LinearSpec* linear : linears_of(model_.share)) {
      const Storage storage = linear->storage.value_or(Storage{});
      if (storage.layout == Layout::fp8 && storage.block_rows > 1)
        return "block-wise FP8 on this card";
    }
    return nullptr;
  }

  /// All that it holds once it has started, but for the pool and what it held at first.
  std::int64_t held_bytes() const {
    return model_.weights_bytes + costs_.workspace_bytes + costs_.graph_pool_bytes +
           sum_of(costs_.outside_parts) - costs_.at_start_bytes;
  }

  std::int64_t graph_bytes() const {
    const auto listed = costs_.outside_parts.find("graphs");
    return costs_.graph_pool_bytes + (listed != costs_.outside_parts.end() ? listed->second : 0);
  }

  /// What a budget leaves for the pool.
  std::int64_t room(std::int64_t budget_bytes) const {
    if (!measures_) return budget_bytes - (held_bytes() - graph_bytes()) - costs_.step_bytes;
    const std::int64_t margin = std::max<std::int64_t>(
        least_margin_bytes, std::llround(margin_of_step * real(costs_.step_bytes)));
    return std::min(budget_bytes, free_bytes_ - margin) - held_bytes() - costs_.step_bytes;
  }

  /// The largest budget with which it starts.
  std::int64_t largest_budget() const {
    return measures_ ? gpu_.capacity_bytes : free_bytes_ - graph_bytes();
  }

  std::string why_pool_is_short(const Start& start) const {
    const double largest = two_places_down(real(largest_budget()) / real(gpu_.capacity_bytes));
    std::vector<std::string> remedies;
    if (room(std::llround(largest * real(gpu_.capacity_bytes))) >= start.user_bytes)
      remedies.push_back(fmt::format("raise --gpu-memory-utilization to {}", largest));
    if (start.pool_bytes <= 0) {
      if (free_bytes_ - model_.weights_bytes > least_margin_bytes + start.user_bytes)
        remedies.emplace_back(
            "lower --max-num-seqs and --max-num-batched-tokens, add --enforce-eager");
      remedies.emplace_back("use smaller weights or a larger --tensor-parallel-size");
      return fmt::format("its {} of weights and its largest step leave no KV cache; {}",
                         format_size(model_.weights_bytes), joined(remedies, ", or "));
    }
    Workload shorter = workload_;
    const std::int64_t steps =
        last_fitting(1, divide_up(workload_.context, context_step), [&](auto step) {
          shorter.context = context_step * step;
          return paging_of(model_, shorter).blocks_a_user * paging_.block_bytes <=
                 start.pool_bytes - pool_error_bytes;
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
          blocks_for_states(), start.pool_bytes / paging_.block_bytes,
          start.most_sequences.value_or(1));
    }
    if (budget_bytes_ > largest_budget()) {
      const double largest = two_places_down(real(largest_budget()) / real(gpu_.capacity_bytes));
      return fmt::format("{}; lower --gpu-memory-utilization to {}",
                         budget_bytes_ > free_bytes_
                             ? fmt::format("it asks for {}, and {} is free",
                                           format_size(budget_bytes_), format_size(free_bytes_))
                             : "its graphs come on top of its share, and leave too little for its "
                               "sampler's warm-up",
                         largest);
    }
    return "";
  }

  const Shard& model_;
  const Workload& workload_;
  const Gpu& gpu_;
  bool measures_;
  Overheads costs_;
  Paging paging_;
  std::int64_t free_bytes_;
  double utilization_;
  std::int64_t budget_bytes_;
};

}  // namespace

std::int64_t Start::users() const {
  if (!refusal.empty()) return 0;
  return std::min(static_cast<std::int64_t>(pool_users), options.max_num_seqs.value_or(0));
}

RunnerOptions with_defaults(const Workload& workload, const Gpu& gpu) {
  RunnerOptions options = workload.options;
  const Version& version = version_of(options);
  const bool large =
      gpu.capacity_bytes >= large_card_bytes && gpu.name.find("A100") == std::string::npos;
  const bool largest = version.has_runner_v2 && gpu.capacity_bytes >= largest_card_bytes;
  const std::int64_t tokens = largest ? 16384 : large ? 8192 : 2048;
  const std::int64_t sequences = options.max_num_seqs.value_or(large ? 1024 : 256);
  const std::int64_t chunk =
      options.prefill_chunk.value_or(std::min(tokens, sequences * max_model_len(workload)));
  options.prefill_chunk = chunk;
  options.max_num_seqs = options.max_num_seqs.value_or(std::min(sequences, chunk));
  options.gpu_memory_utilization = options.gpu_memory_utilization.value_or(version.utilization);
  return options;
}

Start start_by_rule(const Shard& model, Workload workload, const Gpu& gpu) {
  workload.options = with_defaults(workload, gpu);
  Workload longest = workload;
  longest.context = max_model_len(workload);
  Start start = Starter(model, longest, gpu).start();
  if (workload.context == longest.context) return start;
  const Paging paging = paging_of(model, workload);
  start.user_bytes = paging.blocks_a_user * paging.block_bytes;
  start.pool_users = std::max(0.0, real(start.pool_bytes) / real(start.user_bytes));
  return start;
}

}  // namespace memprof::vllm
