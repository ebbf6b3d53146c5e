// A vLLM server's start on one card, by rule or by the user's own vLLM. It fits if the server
// starts, and its pool holds the whole batch at the full context.
#include <fmt/format.h>

#include "models/runtimes/timing/roofline.hpp"
#include "models/runtimes/vllm/model.hpp"
#include "profile/finalise.hpp"

namespace memprof::vllm {
namespace {

/// Below so many times the rules' error, a pool gets a warning.
constexpr std::int64_t small_pool_errors = 10;

std::int64_t needed_pool_bytes(const Start& start, const Workload& workload) {
  return std::max(start.least_pool_bytes, workload.batch * start.user_bytes);
}

/// Whether the rules' error in the pool could turn the verdict on this batch.
bool is_pool_too_close(const Start& start, const Workload& workload) {
  return (start.refusal.empty() || start.lacks_pool) &&
         workload.batch <= start.options.max_num_seqs &&
         std::abs(start.pool_bytes - needed_pool_bytes(start, workload)) < pool_error_bytes;
}

Memory memory_of(const Shard& model, const Start& start) {
  Split split;
  split[Category::weights] = model.weights_bytes;
  // Where it would not start, the split shows what it would need.
  split[Category::kv_cache] = std::max(start.pool_bytes, start.user_bytes);
  split[Category::activations] = start.activation_bytes;
  split[Category::workspace] = start.workspace_bytes;

  return {.weights_bytes = model.weights_bytes,
          .kv_cache_bytes = split[Category::kv_cache],
          .activations_bytes = start.activation_bytes,
          .peak_bytes = split.total(),
          .at_peak = split,
          .peak_allocated_bytes = split.total(),
          .outside_allocator_bytes = sum_of(start.outside_parts),
          .outside_parts = start.outside_parts};
}

void add_rule_warnings(Run& run, const Shard& model, const Start& start, Dtype asked) {
  const ModelSpec& share = model.share;
  if (start.pool_bytes < small_pool_errors * pool_error_bytes &&
      start.pool_bytes > start.user_bytes - pool_error_bytes) {
    warn(run, "small_pool",
         "These rules can miss the pool by {error_bytes}, which is much for so small a one. "
         "--engine installed asks your own vLLM.",
         {{"error_bytes", pool_error_bytes}});
  }
  if (start.refusal.empty() && start.is_warm_up_tight) {
    warn(
        run, "too_close",
        fmt::format("Its graphs leave so little that fragmentation can fail its sampler's warm-up, "
                    "which these rules cannot foresee. --gpu-memory-utilization {} leaves room.",
                    start.largest_utilization));
  }
  if (!start.caveat.empty()) warn(run, "unchecked_rules", start.caveat);
  if (share.vision_parameters > 0) {
    warn(run, "vision_pass",
         "vLLM also tries its largest image or video as it starts, which these rules leave out. "
         "That can take gigabytes from the pool; `vllm serve --language-model-only` avoids it.");
  }
  if (asked == Dtype::int8 || asked == Dtype::int4) {
    warn(run, "needs_checkpoint",
         fmt::format("vLLM does not quantise to {} itself: these figures are for a checkpoint that "
                     "is {}.",
                     name_of(asked), asked == Dtype::int8 ? "W8A8" : "GPTQ in groups of 128"));
  }
}

class Server {
 public:
  Server(const Model& model, Gpu gpu, JobCallbacks callbacks)
      : model_(model), gpu_(std::move(gpu)), callbacks_(std::move(callbacks)) {}

  Outcome size(Workload workload, const Trial& trial) {
    const bool knows_layers = !model_.source.spec.layers.empty();
    if (!knows_layers && trial.purpose == Purpose::search)
      throw InputError("the rules do not know this model, so give --context to find its users");
    const bool asks_engine =
        model_.installed && (trial.purpose == Purpose::sweep || trial.purpose == Purpose::answer);
    Gpu card = gpu_;
    card.capacity_bytes = trial.capacity_bytes.value_or(gpu_.capacity_bytes);
    // They follow the whole card.
    if (card.capacity_bytes < gpu_.capacity_bytes && !asks_engine)
      workload.options = with_defaults(workload, gpu_);
    load(workload);

    Outcome outcome{.deployment = model_.deployment_of(*shard_, workload)};
    Run& run = outcome.run;
    if (asks_engine) {
      trial.on_step("starting vLLM");
      run = start_installed(model_, *outcome.deployment, card, workload, callbacks_.should_stop);
    } else {
      start(outcome, workload, card, trial.purpose);
    }
    run.device.capacity_bytes = gpu_.capacity_bytes;
    if (float_dtype(model_.source.spec, workload.dtype) == Dtype::bf16 &&
        gpu_.compute_capability < ampere) {
      run.notes.insert(run.notes.begin(),
                       fmt::format("This card has no BF16, so vLLM runs the model in {}.",
                                   shard_->floats() == Dtype::fp32 ? "FP32" : "FP16"));
    }
    const std::int64_t sequences = with_defaults(workload, card).max_num_seqs.value_or(0);
    const std::int64_t held = run.memory.kv_pool_tokens.value_or(0) / workload.context;
    outcome.users = run.status == Status::ok ? std::min(held, sequences) : 0;
    if (run.status == Status::ok && workload.batch > outcome.users)
      refuse_batch(run, workload, held, sequences);
    if (outcome.pool && outcome.pool->is_close && trial.purpose != Purpose::answer)
      mark_too_close(run);
    if (trial.purpose == Purpose::sweep || trial.purpose == Purpose::advice)
      add_times(run, workload);
    return outcome;
  }

 private:
  /// A large model takes long to copy, and a search seldom changes what is loaded.
  void load(Workload workload) {
    workload.batch = 1;
    workload.options.max_num_seqs = workload.options.prefill_chunk = std::nullopt;
    if (!shard_ || workload != loaded_for_)
      shard_ = std::make_shared<Shard>(load_shard(model_.source.spec, workload, gpu_));
    loaded_for_ = workload;
  }

  /// As the times are predicted: with what it loaded, and its defaults.
  Workload as_served(Workload workload) const {
    workload.options = with_defaults(workload, gpu_);
    workload.dtype = shard_->dtype;
    return workload;
  }

  void start(Outcome& outcome, const Workload& workload, const Gpu& card, Purpose purpose) const {
    const Start start = start_by_rule(*shard_, workload, card);
    Run& run = outcome.run = run_by_rule(card, workload);
    Memory& memory = run.memory = memory_of(*shard_, start);
    explain(run, {"peak_reserved_bytes", "footprint_bytes"}, "the rules have no allocator");
    if (start.pool_bytes > 0) {
      memory.kv_pool_bytes = start.pool_bytes;
      memory.kv_pool_tokens = std::llround(start.pool_users * real(workload.context));
    }
    if (!start.refusal.empty()) {
      run.status = Status::out_of_memory;
      run.error = "vLLM would not start: " + start.refusal;
    }
    if (shard_->refusal.empty()) add_rule_warnings(run, *shard_, start, workload.dtype);
    if (purpose == Purpose::sweep) {
      run.notes.push_back(fmt::format(
          "Started with --gpu-memory-utilization {} --max-num-seqs {} --max-num-batched-tokens {}.",
          start.options.gpu_memory_utilization.value_or(0), start.options.max_num_seqs.value_or(0),
          start.options.prefill_chunk.value_or(0)));
    }

    outcome.needed_bytes = memory.peak_bytes.value_or(0) +
                           memory.outside_allocator_bytes.value_or(0) -
                           memory.kv_cache_bytes.value_or(0) + needed_pool_bytes(start, workload);
    outcome.pool = {.bytes = start.pool_bytes,
                    .users = start.pool_users,
                    .is_close = is_pool_too_close(start, workload),
                    .share = {shard_, &shard_->share},
                    .served = as_served(workload)};
  }

  static void refuse_batch(Run& run, const Workload& workload, std::int64_t held,
                           std::int64_t sequences) {
    run.status = Status::out_of_memory;
    drop_findings(run, "too_close");
    run.error =
        workload.batch <= held
            ? fmt::format("vLLM starts, but runs only {} at once; raise --max-num-seqs",
                          counted(sequences, "user"))
            : fmt::format(
                  "vLLM starts, but holds only {} at this context, and the others would wait",
                  counted(held, "user"));
  }

  static void mark_too_close(Run& run) {
    drop_findings(run, "small_pool");
    drop_findings(run, "too_close");
    warn(run, "too_close",
         "The pool is within {error_bytes} of what is needed, and these rules can miss it by that "
         "much. --engine installed would settle it, by asking your own vLLM.",
         {{"error_bytes", pool_error_bytes}});
  }

  void add_times(Run& run, const Workload& workload) const {
    explain(run, {"trace", "sensors"}, "no request was served");
    explain(run, {"quality"}, "not measured for vLLM's formats");
    const char* obstacle = run.status != Status::ok ? "the run does not fit"
                           : workload.options.enforce_eager.value_or(false)
                               ? "vLLM's launches without graphs are not modelled"
                           : shard_->share.layers.empty()
                               ? "the built-in decoder does not know its layers"
                               : nullptr;
    if (obstacle != nullptr) return explain(run, {"time", "bound"}, obstacle);
    const auto asked = std::exchange(run.workload, as_served(workload));
    run.phases = {{.name = prefill_phase, .tokens = workload.batch * workload.prompt_tokens()},
                  {.name = decode_phase, .tokens = workload.batch * workload.new_tokens}};
    run.ceilings = listed_ceilings(gpu_, shard_->share, shard_->dtype);
    model_.predictor.time(run, shard_->share, gpu_);
    apply_roofline(run, shard_->share);
    run.workload = asked;
  }

  const Model& model_;
  Gpu gpu_;
  JobCallbacks callbacks_;
  std::shared_ptr<const Shard> shard_;
  Workload loaded_for_;
};

}  // namespace

Target Model::start(const DeviceChoice& device, const JobCallbacks& callbacks) const {
  return {.size = std::bind_front(
              &Server::size, std::make_shared<Server>(*this, std::get<Gpu>(device), callbacks))};
}

}  // namespace memprof::vllm
