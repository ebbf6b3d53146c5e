#include "models/runtimes/vllm_start.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/bisect.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "models/runtimes/cost.hpp"
#include "models/runtimes/traits.hpp"
#include "models/runtimes/vllm_overheads.hpp"

namespace memprof {
namespace {

/// What the sizing after warm-up keeps free besides the step: this, or this share of the step.
constexpr std::int64_t least_margin_bytes = gib;
constexpr double margin_of_step = 0.75;

double two_places_down(double share) { return std::floor(100 * share) / 100; }

class Starter {
 public:
  Starter(const VllmModel& model, const Workload& workload, const Gpu& gpu)
      : model_(model),
        workload_(workload),
        gpu_(gpu),
        measures_(traits_of(workload.options).measures_after_warm_up),
        costs_(vllm_overheads(model, workload, gpu)),
        paging_(vllm_paging(model, workload)),
        free_bytes_(gpu.capacity_bytes - costs_.at_start_bytes),
        utilization_(workload.options.gpu_memory_utilization.value_or(0)),
        budget_bytes_(std::llround(utilization_ * real(gpu.capacity_bytes))) {}

  VllmStart start() const {
    const std::int64_t blocks = room(budget_bytes_) / paging_.block_bytes;
    VllmStart start{.options = workload_.options,
                    .activation_bytes = costs_.step_bytes,
                    .workspace_bytes = costs_.workspace_bytes + costs_.graph_pool_bytes,
                    .outside_parts = costs_.outside_parts,
                    .pool_bytes = blocks * paging_.block_bytes,
                    .user_bytes = paging_.blocks_a_user * paging_.block_bytes,
                    .pool_users = std::max(0.0, real(blocks) / real(paging_.blocks_a_user))};
    start.least_pool_bytes = std::max(start.user_bytes, blocks_for_states() * paging_.block_bytes);
    if (const std::int64_t safe = largest_budget() - costs_.step_bytes;
        !measures_ && budget_bytes_ > safe)
      start.safer_utilization = two_places_down(real(safe) / real(gpu_.capacity_bytes));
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
  /// resolve_cudagraph_mode_and_sizes). The older runner captures fewer sizes instead.
  std::int64_t blocks_for_states() const {
    const RunnerOptions& options = workload_.options;
    const bool checks =
        traits_of(options).has_later_runner && !options.enforce_eager.value_or(false);
    return checks && has_mixer<LinearAttentionSpec>(model_.share) ? options.max_num_seqs.value_or(0)
                                                                  : 0;
  }

  /// What the real engine cannot start with above the virtual GPU, if anything.
  const char* unchecked_part() const {
    if (gpu_.compute_capability == b200_capability) return "this card";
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

  std::int64_t outside_bytes() const {
    std::int64_t sum = 0;
    for (const auto& [part, bytes] : costs_.outside_parts) sum += bytes;
    return sum;
  }

  /// All that it holds once it has started, but for the pool and what it held at first.
  std::int64_t held_bytes() const {
    return model_.weights_bytes + costs_.workspace_bytes + costs_.graph_pool_bytes +
           outside_bytes() - costs_.at_start_bytes;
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

  std::string why_pool_is_short(const VllmStart& start) const {
    const double largest = two_places_down(real(largest_budget()) / real(gpu_.capacity_bytes));
    std::vector<std::string> remedies;
    if (room(std::llround(largest * real(gpu_.capacity_bytes))) >= start.user_bytes)
      remedies.push_back(fmt::format("raise --gpu-memory-utilization to {}", largest));
    if (start.pool_bytes <= 0) {
      if (free_bytes_ - model_.weights_bytes > least_margin_bytes + start.user_bytes)
        remedies.emplace_back(
            "lower --max-num-seqs and --max-num-batched-tokens, add --enforce-eager");
      remedies.emplace_back("use a smaller --dtype or a larger --tp");
      return fmt::format("its {} of weights and its largest step leave no KV cache; {}",
                         format_size(model_.weights_bytes), joined(remedies, ", or "));
    }
    Workload shorter = workload_;
    const std::int64_t steps = last_fitting(1, divide_up(workload_.context, 256), [&](auto step) {
      shorter.context = 256 * step;
      return vllm_paging(model_, shorter).blocks_a_user * paging_.block_bytes <= start.pool_bytes;
    });
    remedies.insert(remedies.begin(), steps > 0
                                          ? fmt::format("lower --max-model-len to {}", 256 * steps)
                                          : "use a smaller --dtype or a larger --tp");
    return fmt::format("one request needs {} of KV cache, and the pool has {}; {}",
                       format_size(start.user_bytes), format_size(start.pool_bytes),
                       joined(remedies, ", or "));
  }

  std::string why_not(const VllmStart& start) const {
    const RunnerOptions& options = workload_.options;
    if (options.prefill_chunk < options.max_num_seqs)
      return "--max-num-batched-tokens must be at least --max-num-seqs";
    if (start.pool_users < 1) return why_pool_is_short(start);
    if (start.pool_bytes < start.least_pool_bytes) {
      // With fewer sequences the pool only grows. The error is allowed for, so that it does start.
      const std::int64_t safe = (start.pool_bytes - vllm_pool_error_bytes) / paging_.block_bytes;
      return fmt::format(
          "each of its {} sequences needs a block for its recurrent state, and the pool has {}; "
          "lower --max-num-seqs to {}",
          blocks_for_states(), start.pool_bytes / paging_.block_bytes,
          std::max<std::int64_t>(1, safe));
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

  const VllmModel& model_;
  const Workload& workload_;
  const Gpu& gpu_;
  bool measures_;
  VllmOverheads costs_;
  Paging paging_;
  std::int64_t free_bytes_;
  double utilization_;
  std::int64_t budget_bytes_;
};

}  // namespace

std::int64_t VllmStart::users() const {
  if (!refusal.empty()) return 0;
  return std::min(static_cast<std::int64_t>(pool_users), options.max_num_seqs.value_or(0));
}

RunnerOptions vllm_defaults(const Workload& workload, const Gpu& gpu) {
  RunnerOptions options = workload.options;
  const RuntimeTraits& runtime = traits_of(options);
  const bool large = gpu.capacity_bytes >= 70 * gib && gpu.name.find("A100") == std::string::npos;
  const bool largest = runtime.has_later_runner && gpu.capacity_bytes >= 160 * gib;
  const std::int64_t tokens = largest ? 16384 : large ? 8192 : 2048;
  const std::int64_t sequences = options.max_num_seqs.value_or(large ? 1024 : 256);
  const std::int64_t chunk =
      options.prefill_chunk.value_or(std::min(tokens, sequences * workload.context));
  options.prefill_chunk = chunk;
  options.max_num_seqs = options.max_num_seqs.value_or(std::min(sequences, chunk));
  options.gpu_memory_utilization = options.gpu_memory_utilization.value_or(runtime.utilization);
  return options;
}

VllmStart start_vllm(const VllmModel& model, Workload workload, const Gpu& gpu) {
  workload.options = vllm_defaults(workload, gpu);
  return Starter(model, workload, gpu).start();
}

std::vector<std::string> vllm_flags(const VllmModel& model, const Workload& workload) {
  const RunnerOptions& options = workload.options;
  std::vector<std::string> words;
  const auto add = [&](const char* flag, const auto& value) {
    words.insert(words.end(), {flag, fmt::to_string(value)});
  };
  const Dtype floats = model.floats();
  if (floats == Dtype::fp32 ||
      (workload.dtype != Dtype::stored && floats != model.share.checkpoint_dtype))
    add("--dtype", floats == Dtype::fp32   ? "float32"
                   : floats == Dtype::fp16 ? "float16"
                                           : "bfloat16");
  if (workload.dtype == Dtype::fp8) add("--quantization", "fp8");
  if (options.tp > 1) add("--tensor-parallel-size", options.tp);
  add("--max-model-len", workload.context);
  if (options.max_num_seqs) add("--max-num-seqs", *options.max_num_seqs);
  if (options.prefill_chunk) add("--max-num-batched-tokens", *options.prefill_chunk);
  if (options.gpu_memory_utilization)
    add("--gpu-memory-utilization", *options.gpu_memory_utilization);
  if (options.kv_dtype == KvDtype::fp8) add("--kv-cache-dtype", "fp8");
  if (options.enforce_eager.value_or(false)) words.emplace_back("--enforce-eager");
  return words;
}

}  // namespace memprof
