// A server's start on one kind of card, by rule or by the user's own engine. It fits if the server
// starts, and its pools hold the whole batch at the full context.
#include <fmt/format.h>

#include "base/text.hpp"
#include "base/units.hpp"
#include "models/runtimes/pooled/remembered.hpp"
#include "models/runtimes/timing/roofline.hpp"
#include "profile/finalise.hpp"
#include "profile/names.hpp"

namespace memprof::pooled {
namespace {

/// Below so many times the rules' error, a pool gets a warning.
constexpr std::int64_t small_pool_errors = 10;

std::int64_t users_a_replica(const Workload& workload) {
  return divide_up(workload.batch, workload.options.dp);
}

std::int64_t needed_pool_bytes(const Start& start, const Workload& workload) {
  return std::max(start.least_pool_bytes, users_a_replica(workload) * start.user_bytes);
}

/// Whether the rules' error in the pool could turn the verdict on this batch.
bool is_pool_too_close(const Start& start, const Workload& workload) {
  return (start.refusal.empty() || start.lacks_pool) &&
         users_a_replica(workload) <= start.options.max_num_seqs &&
         std::abs(start.pool_bytes - needed_pool_bytes(start, workload)) < start.error_bytes;
}

Memory memory_of(const Start& start) {
  Split split;
  split[Category::weights] = start.weights_bytes;
  // Where it would not start, the split shows what it would need.
  split[Category::kv_cache] = std::max(start.pool_bytes, start.user_bytes);
  split[Category::activations] = start.activation_bytes;
  split[Category::workspace] = start.workspace_bytes;

  return {.weights_bytes = start.weights_bytes,
          .kv_cache_bytes = split[Category::kv_cache],
          .activations_bytes = start.activation_bytes,
          .peak_bytes = split.total(),
          .at_peak = split,
          .peak_allocated_bytes = split.total(),
          .outside_allocator_bytes = sum_of(start.outside_parts),
          .outside_parts = start.outside_parts};
}

class Server {
 public:
  Server(const Model& model, Gpu gpu, JobCallbacks callbacks)
      : model_(model),
        name_(runtime_of(model.request.options).name),
        gpu_(std::move(gpu)),
        callbacks_(std::move(callbacks)),
        rules_(model.rules(gpu_)) {}

  Outcome size(const Workload& workload, const Trial& trial) {
    Gpu card = gpu_;
    card.capacity_bytes = trial.capacity_bytes.value_or(gpu_.capacity_bytes);
    const bool knows_layers = !model_.source.spec.layers.empty();
    const bool may_recall = !knows_layers && model_.request.engine == EngineChoice::automatic;
    const auto recalled = may_recall ? recall(model_, workload, card) : std::nullopt;
    if (!knows_layers && !recalled && trial.purpose == Purpose::search)
      throw InputError("the rules do not know this model, so give --context to find its users");
    const bool asks_engine = model_.installed && !recalled &&
                             (trial.purpose == Purpose::sweep || trial.purpose == Purpose::answer);
    const Start start = knows_layers ? rules_(workload, card) : recalled.value_or(Start{});

    Outcome outcome{.deployment = model_.deployment_of(workload, gpu_)};
    Run& run = outcome.run;
    std::int64_t sequences = start.options.max_num_seqs.value_or(0);
    if (asks_engine) {
      trial.on_step("starting " + name_);
      run = start_installed(model_, *outcome.deployment, card, workload, callbacks_.should_stop);
      sequences = std::exchange(run.memory.pool_sequences, std::nullopt).value_or(0);
      run.memory.pool_context.reset();
    } else {
      describe(outcome, start, workload, card, trial.purpose);
      if (recalled && run.workload)
        run.workload->options.runtime_version = recalled->options.runtime_version;
    }
    run.device.capacity_bytes = gpu_.capacity_bytes;
    const std::int64_t replicas = workload.options.dp;
    const std::int64_t held = run.memory.kv_pool_tokens.value_or(0) / workload.context;
    outcome.users = run.status == Status::ok ? replicas * std::min(held, sequences) : 0;
    if (run.status == Status::ok && workload.batch > outcome.users)
      refuse_batch(run, workload, replicas * held, replicas * sequences);
    if (outcome.pool && outcome.pool->is_close && trial.purpose != Purpose::answer)
      mark_too_close(run, start);
    if (trial.purpose == Purpose::sweep || trial.purpose == Purpose::advice)
      add_times(run, start, workload);
    return outcome;
  }

 private:
  /// As the times are predicted: one replica's users, with what it loaded and its defaults.
  static Workload as_served(Workload workload, const Start& start) {
    workload.batch = users_a_replica(workload);
    workload.options = start.options;
    workload.dtype = start.dtype;
    return workload;
  }

  void describe(Outcome& outcome, const Start& start, const Workload& workload, const Gpu& card,
                Purpose purpose) const {
    Run& run = outcome.run = run_by_rule(card, workload);
    Memory& memory = run.memory = memory_of(start);
    explain(run, {"peak_reserved_bytes", "footprint_bytes"}, "the rules have no allocator");
    if (start.pool_bytes > 0) {
      memory.kv_pool_bytes = start.pool_bytes;
      memory.kv_pool_tokens = std::llround(start.pool_users * real(workload.context));
    }
    if (!start.refusal.empty()) {
      run.status = Status::out_of_memory;
      run.error = name_ + " would not start: " + start.refusal;
    }
    if (start.refusal.empty() || start.lacks_pool) add_warnings(run, start, workload.dtype);
    if (const std::int64_t needed = needed_pool_bytes(start, workload);
        (start.refusal.empty() || start.lacks_pool) && start.pool_bytes < needed &&
        needed <= start.later_pool_bytes) {
      warn(
          run, "first_start",
          "That is a first start, which compiles and has a pool of {first_bytes}. A later one that "
          "finds the compilation cached has {later_bytes}, which is enough.",
          {{"first_bytes", std::max<std::int64_t>(0, start.pool_bytes)},
           {"later_bytes", start.later_pool_bytes}});
    }
    if (purpose == Purpose::sweep) std::ranges::copy(start.notes, std::back_inserter(run.notes));

    outcome.needed_bytes = memory.peak_bytes.value_or(0) +
                           memory.outside_allocator_bytes.value_or(0) -
                           memory.kv_cache_bytes.value_or(0) + needed_pool_bytes(start, workload);
    outcome.pool = {.bytes = start.pool_bytes,
                    .users = start.pool_users * real(workload.options.dp),
                    .is_close = is_pool_too_close(start, workload),
                    .error_bytes = start.error_bytes,
                    .serving = start.serving};
    outcome.pool->serving.workload = as_served(workload, start);
  }

  void add_warnings(Run& run, const Start& start, Dtype asked) const {
    if (start.pool_bytes < small_pool_errors * start.error_bytes &&
        start.pool_bytes > start.user_bytes - start.error_bytes) {
      warn(run, "small_pool",
           "These rules can miss the pool by {error_bytes}, which is much for so small a one. "
           "--engine installed asks your own " +
               name_ + ".",
           {{"error_bytes", start.error_bytes}});
    }
    for (const Finding& finding : start.findings) add_finding(run, finding);
    if (asked == Dtype::int8 || asked == Dtype::int4) {
      warn(run, "needs_checkpoint",
           fmt::format("{} does not quantise to {} itself: these figures are for a checkpoint that "
                       "is {}.",
                       name_, name_of(asked),
                       asked == Dtype::int8 ? "W8A8" : "GPTQ in groups of 128"));
    }
  }

  void refuse_batch(Run& run, const Workload& workload, std::int64_t held,
                    std::int64_t sequences) const {
    run.status = Status::out_of_memory;
    drop_findings(run, "too_close");
    run.error =
        workload.batch <= held
            ? fmt::format("{} starts, but runs only {} at once; raise {}", name_,
                          counted(sequences, "user"), model_.sequences_flag)
            : fmt::format("{} starts, but holds only {} at this context, and the others would wait",
                          name_, counted(held, "user"));
  }

  void mark_too_close(Run& run, const Start& start) const {
    drop_findings(run, "small_pool");
    drop_findings(run, "too_close");
    warn(run, "too_close",
         "The pool is within {error_bytes} of what is needed, and these rules can miss it by that "
         "much. --engine installed would settle it, by asking your own " +
             name_ + ".",
         {{"error_bytes", start.error_bytes}});
  }

  void add_times(Run& run, const Start& start, const Workload& workload) const {
    explain(run, {"trace", "sensors"}, "no request was served");
    explain(run, {"quality"}, "not measured for " + name_ + "'s formats");
    const std::string obstacle = run.status != Status::ok ? "the run does not fit"
                                 : !start.serving.share   ? "the rules do not know its layers"
                                                          : "";
    if (!obstacle.empty()) return explain(run, {"time", "bound"}, obstacle);
    const Workload served = as_served(workload, start);
    const auto asked = std::exchange(run.workload, served);
    run.phases = {{.name = prefill_phase, .tokens = workload.batch * workload.prompt_tokens()},
                  {.name = decode_phase, .tokens = workload.batch * workload.new_tokens}};
    run.ceilings = listed_ceilings(gpu_, *start.serving.share, start.dtype);
    model_.predictor.time(run, *start.serving.share, gpu_);
    apply_roofline(run, *start.serving.share);
    run.workload = asked;
    if (served.options.pp > 1 || (served.options.dp > 1 && has_experts(*start.serving.share))) {
      warn(run, "unpriced_communication",
           "The times leave out what passes between stages, and between replicas' experts.");
    }
  }

  const Model& model_;
  std::string name_;
  Gpu gpu_;
  JobCallbacks callbacks_;
  Rules rules_;
};

}  // namespace

Target Model::start(const DeviceChoice& device, const JobCallbacks& callbacks) const {
  return {.size = std::bind_front(
              &Server::size, std::make_shared<Server>(*this, std::get<Gpu>(device), callbacks))};
}

}  // namespace memprof::pooled
