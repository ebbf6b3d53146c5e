#include "models/job/vllm_run.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/bisect.hpp"
#include "base/units.hpp"
#include "models/job/roofline.hpp"
#include "models/job/vllm_installed.hpp"
#include "models/runtimes/cost.hpp"
#include "models/runtimes/traits.hpp"
#include "models/runtimes/vllm_start.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr const char* small_pool = "small_pool";

/// Whether the rules' error in the pool could turn the verdict on this batch.
bool is_pool_too_close(const VllmStart& start, const Workload& workload) {
  const std::int64_t needed = std::max(start.least_pool_bytes, workload.batch * start.user_bytes);
  return (start.refusal.empty() || start.lacks_pool) &&
         workload.batch <= start.options.max_num_seqs &&
         std::abs(start.pool_bytes - needed) < vllm_pool_error_bytes;
}

/// The installed vLLM's version may have no row, so rules then follow the newest.
Workload for_rules(const Plan& plan, Workload workload) {
  if (plan.installed) workload.options.runtime_version.reset();
  return workload;
}

Memory memory_of(const VllmModel& model, const VllmStart& start) {
  Split split;
  split[Category::weights] = model.weights_bytes;
  // Where it would not start, the split shows what it would need.
  split[Category::kv_cache] = std::max(start.pool_bytes, start.user_bytes);
  split[Category::activations] = start.activation_bytes;
  split[Category::workspace] = start.workspace_bytes;
  std::int64_t outside = 0;
  for (const auto& [part, bytes] : start.outside_parts) outside += bytes;
  return {.weights_bytes = model.weights_bytes,
          .kv_cache_bytes = split[Category::kv_cache],
          .activations_bytes = start.activation_bytes,
          .peak_bytes = split.total(),
          .at_peak = split,
          .peak_allocated_bytes = split.total(),
          .outside_allocator_bytes = outside,
          .outside_parts = start.outside_parts};
}

void add_rule_warnings(Run& run, const VllmModel& model, const VllmStart& start, Dtype asked) {
  const ModelSpec& share = model.share;
  if (start.pool_bytes < 10 * vllm_pool_error_bytes &&
      start.pool_bytes > start.user_bytes - vllm_pool_error_bytes) {
    warn(run, small_pool,
         "These rules can miss the pool by {error_bytes}, which is much for so small a one. "
         "--engine installed asks your own vLLM.",
         {{"error_bytes", vllm_pool_error_bytes}});
  }
  if (start.refusal.empty() && start.safer_utilization) {
    warn(
        run, codes::too_close,
        fmt::format("Its graphs leave so little that fragmentation can fail its sampler's warm-up, "
                    "which these rules cannot foresee. --gpu-memory-utilization {} leaves room.",
                    *start.safer_utilization));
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

Run run_by_rule(const VllmModel& model, const Gpu& gpu, const Workload& workload) {
  const VllmStart start = start_vllm(model, workload, gpu);
  Run run{.device = {.kind = DeviceKind::virtual_gpu,
                     .name = gpu.name,
                     .capacity_bytes = gpu.capacity_bytes,
                     .compute_capability = gpu.compute_capability,
                     .multiprocessors = gpu.multiprocessors},
          .workload = workload,
          .memory = memory_of(model, start),
          .engine = Engine{.name = "rules", .version = MEMPROF_VERSION}};
  explain(run, {"peak_reserved_bytes", "footprint_bytes"}, "the rules have no allocator");
  if (start.pool_bytes > 0) {
    run.memory.kv_pool_bytes = start.pool_bytes;
    run.memory.kv_pool_tokens = std::llround(start.pool_users * real(workload.context));
  }
  if (!start.refusal.empty()) {
    run.status = Status::out_of_memory;
    run.error = "vLLM would not start: " + start.refusal;
  }
  if (model.refusal.empty()) add_rule_warnings(run, model, start, workload.dtype);
  return run;
}

std::int64_t pool_users_of(const Run& run, const Workload& workload) {
  return run.memory.kv_pool_tokens.value_or(0) / workload.context;
}

std::int64_t most_sequences(const Plan& plan, const Workload& workload, const Gpu& gpu) {
  return vllm_defaults(for_rules(plan, workload), gpu).max_num_seqs.value_or(0);
}

bool takes_fp8_cache(const Plan& plan, const Workload& workload, const Gpu& gpu) {
  return why_no_fp8_cache(*plan.spec(), for_rules(plan, workload).options, gpu.compute_capability)
      .empty();
}

void check_batch_is_held(Run& run, const Workload& workload, std::int64_t sequences,
                         bool has_fp8_cache) {
  const std::int64_t held = pool_users_of(run, workload);
  if (run.status != Status::ok || workload.batch <= std::min(held, sequences)) return;
  run.status = Status::out_of_memory;
  drop_findings(run, codes::too_close);
  if (workload.batch <= held) {
    run.error = fmt::format("vLLM starts, but runs only {} at once; raise --max-num-seqs",
                            counted(sequences, "user"));
    return;
  }
  std::vector<std::string> remedies;
  if (sequences > workload.batch)
    remedies.push_back(fmt::format("--max-num-seqs {}", workload.batch));
  if (workload.options.kv_dtype == KvDtype::model && has_fp8_cache)
    remedies.emplace_back("--kv-dtype fp8");
  remedies.emplace_back("a shorter --context");
  run.error = fmt::format(
      "vLLM starts, but holds only {} at this context, and the others would wait; try {} or a "
      "larger --tp",
      counted(held, "user"), joined(remedies));
}

void add_predicted_times(Run& run, const Plan& plan, const VllmModel& model, const Gpu& gpu) {
  explain(run, {"trace", "sensors"}, "no request was served");
  explain(run, {"quality"}, "not measured for vLLM's formats");
  if (run.status != Status::ok || !run.workload)
    return explain(run, {"time", "bound"}, "the run does not fit");
  const Workload asked = *run.workload;
  if (asked.options.enforce_eager.value_or(false))
    return explain(run, {"time", "bound"}, "vLLM's launches without graphs are not modelled");
  if (model.share.layers.empty())
    return explain(run, {"time", "bound"}, "the built-in decoder does not know its layers");
  Workload& timed = *run.workload;
  timed.dtype = model.dtype;
  timed.options = vllm_defaults(for_rules(plan, asked), gpu);
  run.phases = {{.name = prefill_phase, .tokens = asked.batch * asked.prompt_tokens()},
                {.name = decode_phase, .tokens = asked.batch * asked.new_tokens}};
  run.ceilings = listed_ceilings(gpu, model.share, model.dtype);
  plan.predictor.time(run, model.share, gpu);
  apply_roofline(run, model.share);
  run.workload = asked;
}

VllmModel model_for(const Plan& plan, const Workload& workload, const Gpu& gpu) {
  return load_in_vllm(*plan.spec(), for_rules(plan, workload), gpu);
}

Run start_server(const Target::Context& context, const VllmModel& model, const Gpu& gpu,
                 const Workload& workload) {
  Run run = context.plan.installed ? start_installed_vllm(context, model, gpu, workload)
                                   : run_by_rule(model, gpu, workload);
  run.device.gpu = gpu.key;
  if (float_dtype(*context.plan.spec(), workload.dtype) == Dtype::bf16 &&
      gpu.compute_capability < ampere) {
    run.notes.push_back(fmt::format("This card has no BF16, so vLLM runs the model in {}.",
                                    model.floats() == Dtype::fp32 ? "FP32" : "FP16"));
  }
  check_batch_is_held(run, workload, most_sequences(context.plan, workload, gpu),
                      takes_fp8_cache(context.plan, workload, gpu));
  finalise(run);
  return run;
}

}  // namespace

void check_vllm_request(const Request& request) {
  const RunnerOptions& options = request.options;
  const RunnerOptions usual;
  const auto refuse_if = [](bool given, const char* what) {
    if (given) throw InputError(fmt::format("--runtime vllm does not take {}", what));
  };
  refuse_if(!request.device.empty(), "--device; for a real card, run vLLM under `memprof exec`");
  refuse_if(request.weights == Weights::real, "--weights real");
  refuse_if(!request.launcher.empty(), "--launcher");
  refuse_if(request.calibration.has_value(), "--calibrate, which is for Transformers' host");
  refuse_if(options.kv_cache == KvCache::dynamic, "--kv-cache dynamic");
  refuse_if(options.kv_dtype == KvDtype::int8, "--kv-dtype int8; its 8-bit cache is fp8");
  refuse_if(options.attention != usual.attention, "--attention");
  refuse_if(options.logits != usual.logits, "--logits");
  refuse_if(options.allocator != usual.allocator, "--allocator");
  if (options.max_num_seqs) check_range("--max-num-seqs", *options.max_num_seqs, 1, most_batch);
  if (options.prefill_chunk)
    check_range("--max-num-batched-tokens", *options.prefill_chunk, 1, largest_context);
  if (const auto share = options.gpu_memory_utilization; share && (*share <= 0 || *share > 1))
    throw InputError("--gpu-memory-utilization must be above 0 and up to 1");
}

Run run_vllm(const Target::Context& context, const Gpu& gpu, const Workload& workload) {
  const VllmModel model = model_for(context.plan, workload, gpu);
  Run run = start_server(context, model, gpu, workload);
  if (!context.plan.installed) {
    const RunnerOptions used = vllm_defaults(workload, gpu);
    run.notes.push_back(fmt::format(
        "Started with --gpu-memory-utilization {} --max-num-seqs {} --max-num-batched-tokens {}.",
        used.gpu_memory_utilization.value_or(0), used.max_num_seqs.value_or(0),
        used.prefill_chunk.value_or(0)));
    if (is_pool_too_close(start_vllm(model, workload, gpu), workload)) {
      drop_findings(run, small_pool);
      drop_findings(run, codes::too_close);
      warn(
          run, codes::too_close,
          "The pool is within {error_bytes} of what is needed, and these rules can miss it by that "
          "much. --engine installed would settle it, by asking your own vLLM.",
          {{"error_bytes", vllm_pool_error_bytes}});
    }
  }
  add_predicted_times(run, context.plan, model, gpu);
  finalise(run);
  return run;
}

FitResult fit_vllm(const Target::Context& context, Gpu gpu, Workload workload, Axis axis,
                   std::int64_t margin_bytes) {
  FitResult result{.gpu = gpu.key,
                   .capacity_bytes = gpu.capacity_bytes - margin_bytes,
                   .workload = workload,
                   .found = {.confirmed = true, .runs = 1},
                   .takes_narrow_cache = takes_fp8_cache(context.plan, workload, gpu)};
  Found& found = result.found;
  // They follow the whole card.
  if (margin_bytes > 0 && !context.plan.installed) workload.options = vllm_defaults(workload, gpu);
  const std::int64_t whole = std::exchange(gpu.capacity_bytes, result.capacity_bytes);
  const Plan& plan = context.plan;
  if (axis == Axis::context) {
    if (plan.spec()->layers.empty())
      throw InputError("the rules do not know this model, so give --context to find its users");
    const std::int64_t limit = plan.spec()->max_context;
    const auto context_at = [&](std::int64_t step) { return std::min(step * context_step, limit); };
    const std::int64_t first = workload.new_tokens / context_step + 1;
    const std::int64_t last = last_fitting(first, divide_up(limit, context_step), [&](auto step) {
      Workload tried = for_rules(plan, workload);
      tried.context = context_at(step);
      return start_vllm(model_for(plan, tried, gpu), tried, gpu).users() >= tried.batch;
    });
    workload.context = context_at(std::max(first, last));
    if (context_at(last) < limit) found.too_large = context_at(last + 1);
  }
  Run run = start_server(context, model_for(plan, workload, gpu), gpu, workload);
  if (run.status == Status::failed) throw RunError(run.error.value_or(""));
  if (run.workload) result.workload.options.runtime_version = run.workload->options.runtime_version;
  if (run.status != Status::ok || !run.workload) {
    result.refusal = run.error;
    if (axis == Axis::context)
      result.refusal = fmt::format("at context {}, {}", workload.context, run.error.value_or(""));
    found.too_large = axis == Axis::batch ? 1 : workload.context;
    return result;
  }
  if (axis == Axis::batch) {
    const std::int64_t held = pool_users_of(run, workload);
    run.workload->batch = std::min(held, most_sequences(plan, workload, gpu));
    found.too_large = run.workload->batch + 1;
    if (run.workload->batch < held) {
      warn(run, "sequence_limit",
           "The pool holds more, but vLLM runs at most --max-num-seqs users.");
    }
  }
  run.device.capacity_bytes = whole;
  finalise(run);
  found.run = std::move(run);
  return result;
}

}  // namespace memprof
