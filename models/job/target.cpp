#include "models/job/target.hpp"

#include <fmt/format.h>

#include "base/installation.hpp"
#include "base/units.hpp"
#include "hardware/driver_costs.hpp"
#include "models/job/calibration.hpp"
#include "models/job/engine_choice.hpp"
#include "models/job/roofline.hpp"
#include "models/job/vllm_run.hpp"
#include "models/runtimes/caveats.hpp"
#include "models/runtimes/transformers_formats.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

Launch launch_of(const Target::Context& context) {
  return {.launcher = context.request.launcher,
          .python = context.plan.installed ? std::optional(context.request.python) : std::nullopt,
          .should_stop = context.should_stop,
          .on_notice = context.on_notice};
}

std::variant<DecoderModel, Script> model_for_worker(const Target::Context& context) {
  const auto* source = std::get_if<ModelSource>(&context.plan.model);
  if (source == nullptr) return std::get<Script>(context.plan.model);
  return DecoderModel{.config = source->config,
                      .folder = source->folder,
                      .quality_tokens = context.request.quality_tokens};
}

}  // namespace

std::string run_id(const std::string& device_key, const Workload& workload,
                   const Request& request) {
  if (!request.input_shapes.empty()) return device_key + "/" + joined(request.input_shapes, "/");
  return fmt::format("{}/{}/b{}/c{}", device_key, name_of(workload.dtype), workload.batch,
                     workload.context);
}

Target::Target(const Context& context, const DeviceChoice& device)
    : context_(context), device_(device) {
  if (context.plan.sizes_pool) {
    without_worker_.device = {.kind = DeviceKind::virtual_gpu, .name = std::get<Gpu>(device).name};
  } else {
    worker_ = std::make_unique<Worker>(device, launch_of(context));
  }
}

std::optional<std::string> Target::host_shortage(Dtype dtype) const {
  const Device& device = ready().device;
  const ModelSpec* spec = context_.plan.spec();
  if (device.kind != DeviceKind::cpu || spec == nullptr) return std::nullopt;
  const auto needed = static_cast<std::int64_t>(weight_bytes(*spec, dtype));
  if (needed <= device.capacity_bytes.value_or(needed)) return std::nullopt;
  return fmt::format(
      "the weights of {} need {} in {}, and this machine has {} of RAM available; use a smaller "
      "--dtype, or a virtual GPU (--gpu), which needs no RAM for them",
      printable(context_.plan.model_name), format_size(needed), name_of(dtype),
      format_size(device.capacity_bytes.value_or(0)));
}

Run Target::run_once(const Task& task, const Worker::StepCallback& on_step) {
  const auto shortage = host_shortage(task.workload.dtype);
  try {
    if (!shortage) return worker_->run(task, on_step);
  } catch (const InputError& refusal) {
    const auto* source = std::get_if<ModelSource>(&context_.plan.model);
    throw InputError(refusal.what() + (source != nullptr ? source->lower_bound : ""));
  }
  Run run{.device = ready().device,
          .workload = task.workload,
          .status = Status::out_of_memory,
          .error = shortage};
  forget_memory(run, "the weights were not loaded");
  return run;
}

void Target::rerun_uncapped(Run& run, Task task) {
  const auto outside = run.memory.outside_allocator_bytes;
  forget_memory(run, "the run did not finish");
  run.phases.clear();
  if (run.device.kind == DeviceKind::cpu || !run.out_of_memory) return;

  task.repeats = 0;
  task.capacity_bytes = virtual_gpu::uncapped_bytes;
  Run rerun;
  try {
    const bool is_virtual = std::holds_alternative<Gpu>(device_);
    if (!is_virtual && !twin_) {
      const Gpu twin{.name = run.device.name,
                     .compute_capability = run.device.compute_capability.value_or(0),
                     .multiprocessors = run.device.multiprocessors.value_or(0),
                     .capacity_bytes = virtual_gpu::uncapped_bytes,
                     .bandwidth_gb_per_s = ready().bandwidth_gb_per_s};
      // Always here: through a scheduler it might wait for the GPU that this target holds.
      Launch launch{.python = launch_of(context_).python, .should_stop = context_.should_stop};
      if (!context_.request.launcher.empty()) launch.program = own_worker_path();
      twin_ = std::make_unique<Worker>(twin, launch);
    }
    rerun = (is_virtual ? worker_ : twin_)->run(task);
  } catch (const std::runtime_error& error) {
    rerun = {.status = Status::failed, .error = error.what()};
  }
  if (rerun.status != Status::ok) {
    const std::string reason =
        rerun.status == Status::out_of_memory
            ? fmt::format("it does not fit a virtual card of {} either",
                          format_size(virtual_gpu::uncapped_bytes))
            : "the rerun on an uncapped virtual card failed: " + rerun.error.value_or("");
    forget_memory(run, reason);
    return;
  }

  take_uncapped_figures(run, std::move(rerun));
  run.memory.outside_allocator_bytes = outside;
}

void Target::add_times(Run& run, const ModelSpec& model) const {
  const Plan& plan = context_.plan;
  const auto* gpu = std::get_if<Gpu>(&device_);
  if (gpu == nullptr) {
    count_host_calls(run, model);
  } else if (run.status != Status::ok) {
    for (PhaseResult& phase : run.phases) phase.operators.reset();
  } else if (plan.installed) {
    time_recorded_phases(run, curves_of(*gpu), plan.predictor.host);
    const Dtype dtype = run.workload.value_or(Workload{}).dtype;
    if (dtype == Dtype::int8 || dtype == Dtype::int4)
      run.time_basis["products"] = bitsandbytes_method;
  } else {
    run.ceilings = listed_ceilings(*gpu, model, run.workload.value_or(Workload{}).dtype);
    plan.predictor.time(run, model, *gpu);
  }
  if (!plan.installed) apply_roofline(run, model);
}

Run Target::run_in_worker(const Workload& asked, const Worker::StepCallback& on_step,
                          const Trial& trial) {
  const auto* gpu = std::get_if<Gpu>(&device_);
  const ModelSpec* spec = context_.plan.spec();
  const bool is_virtual_model = gpu != nullptr && spec != nullptr;
  const Workload workload =
      is_virtual_model ? as_loaded(*spec, asked, gpu->compute_capability) : asked;
  Task task{.model = model_for_worker(context_),
            .workload = workload,
            .repeats = trial.repeats.value_or(context_.request.repeats)};
  // One rank runs alone, so what it would hold to communicate comes off its card.
  std::map<std::string, std::int64_t> outside_parts;
  std::int64_t nccl_bytes = 0;
  if (gpu != nullptr && workload.options.tp > 1) {
    outside_parts = outside_parts_with_nccl(*gpu, workload.options.tp);
    for (const auto& [part, bytes] : outside_parts) nccl_bytes += bytes;
    nccl_bytes -= gpu->outside_allocator_bytes;
  }
  if (gpu != nullptr) {
    task.capacity_bytes = std::max(trial.capacity_bytes.value_or(gpu->capacity_bytes) - nccl_bytes,
                                   gpu->outside_allocator_bytes + 1);
  }
  const bool installed = context_.plan.installed;
  if (installed) check_installed(workload, gpu != nullptr);
  Run run = run_once(task, on_step);
  if (!installed) run.engine = {.name = "builtin", .version = MEMPROF_VERSION};
  if (gpu != nullptr) run.device.capacity_bytes = gpu->capacity_bytes;
  if (run.out_of_memory && trial.verdict_only) {
    forget_memory(run, "the run did not finish");
  } else if (run.out_of_memory) {
    if (on_step) on_step("out of memory; measuring by how much");
    rerun_uncapped(run, task);
  }
  if (gpu != nullptr) run.device.gpu = gpu->key;
  if (auto& outside = run.memory.outside_allocator_bytes; outside && nccl_bytes > 0) {
    *outside += nccl_bytes;
    run.memory.outside_parts = outside_parts;
  }
  if (spec != nullptr) add_times(run, *spec);
  finalise(run);
  if (spec != nullptr) (installed ? add_installed_warnings : add_warnings)(run, *spec);
  if (is_virtual_model && run.workload && workload.dtype != asked.dtype) {
    run.workload->dtype = asked.dtype;
    warn(run, "expanded_weights",
         fmt::format("Transformers expands these weights to {}, since {}. vLLM keeps them as they "
                     "are stored: see --runtime vllm.",
                     name_of(workload.dtype), why_expanded(*spec, asked, gpu->compute_capability)));
  }
  return run;
}

Run Target::run(const Workload& workload, const Worker::StepCallback& on_step, const Trial& trial) {
  if (!worker_ && on_step) on_step("starting vLLM");
  Run run = worker_ ? run_in_worker(workload, on_step, trial)
                    : run_vllm(context_, std::get<Gpu>(device_), workload);
  run.id = run_id(key_of(device_), workload, context_.request);
  if (context_.plan.spec() == nullptr) {
    run.workload.reset();
    run.label = joined(context_.request.input_shapes, " ");
    return run;
  }
  run.label = fmt::format("{}, batch {}, context {}", name_of(workload.dtype), workload.batch,
                          workload.context);
  return run;
}

}  // namespace memprof
