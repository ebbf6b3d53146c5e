// One worker, and what the job adds to each of its runs.
#include <fmt/format.h>

#include "base/os/installation.hpp"
#include "base/units.hpp"
#include "hardware/driver_costs.hpp"
#include "models/runtimes/timing/calibration.hpp"
#include "models/runtimes/timing/roofline.hpp"
#include "models/runtimes/timing/transformers_formats.hpp"
#include "models/runtimes/transformers/model.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::transformers {
namespace {

/// A change is timed in fewer passes.
constexpr std::int64_t advice_repeats = 3;

class WorkerTarget {
 public:
  WorkerTarget(const LoadedModel& model, std::variant<DecoderModel, Script> payload,
               const DeviceChoice& device, const JobCallbacks& callbacks)
      : model_(model),
        payload_(std::move(payload)),
        device_(device),
        launch_{.launcher = model.request.launcher,
                .python = model.installed ? std::optional(model.request.python) : std::nullopt,
                .should_stop = callbacks.should_stop,
                .on_notice = callbacks.on_notice},
        worker_(device, launch_) {}

  const Ready& ready() const { return worker_.ready(); }
  /// Why the weights cannot be loaded into the CPU's memory, if that is so.
  std::optional<std::string> host_shortage(Dtype dtype) const;
  Outcome size(const Workload& asked, const Trial& trial);

 private:
  std::int64_t repeats_for(Purpose purpose) const;
  Run run_once(const Task& task, const Trial& trial);
  void rerun_uncapped(Run& run, Task task);
  void add_times(Run& run, const ModelSpec& model) const;

  const LoadedModel& model_;
  std::variant<DecoderModel, Script> payload_;
  DeviceChoice device_;
  Launch launch_;
  Worker worker_;
  /// A real card's virtual twin.
  std::unique_ptr<Worker> twin_;
};

std::optional<std::string> WorkerTarget::host_shortage(Dtype dtype) const {
  const Device& device = ready().device;
  if (device.kind != DeviceKind::cpu || model_.spec() == nullptr) return std::nullopt;
  const auto needed = static_cast<std::int64_t>(weight_bytes(*model_.spec(), dtype));
  if (needed <= device.capacity_bytes.value_or(needed)) return std::nullopt;
  return fmt::format(
      "the weights of {} need {} in {}, and this machine has {} of RAM available; use a smaller "
      "--dtype, or a virtual GPU (--gpu), which needs no RAM for them",
      printable(model_.info.name), format_size(needed), name_of(dtype),
      format_size(device.capacity_bytes.value_or(0)));
}

std::int64_t WorkerTarget::repeats_for(Purpose purpose) const {
  if (purpose == Purpose::sweep) return model_.request.repeats;
  // A pass on the CPU can take minutes, so there a change's time is estimated.
  const bool is_timed = purpose == Purpose::advice && ready().device.kind != DeviceKind::cpu;
  return is_timed ? std::min(model_.request.repeats, advice_repeats) : 0;
}

Run WorkerTarget::run_once(const Task& task, const Trial& trial) {
  const auto shortage = host_shortage(task.workload.dtype);
  if (!shortage) return worker_.run(task, trial.on_step);
  Run run{.device = ready().device,
          .workload = task.workload,
          .status = Status::out_of_memory,
          .error = shortage};
  forget_memory(run, "the weights were not loaded");
  return run;
}

void WorkerTarget::rerun_uncapped(Run& run, Task task) {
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
      Launch launch{.python = launch_.python, .should_stop = launch_.should_stop};
      if (!launch_.launcher.empty()) launch.program = own_worker_path();
      twin_ = std::make_unique<Worker>(twin, launch);
    }
    rerun = (is_virtual ? worker_ : *twin_).run(task);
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

void WorkerTarget::add_times(Run& run, const ModelSpec& model) const {
  const auto* gpu = std::get_if<Gpu>(&device_);
  if (gpu == nullptr) {
    count_host_calls(run, model);
  } else if (run.status != Status::ok) {
    for (PhaseResult& phase : run.phases) phase.operators.reset();
  } else if (model_.installed) {
    time_recorded_phases(run, curves_of(*gpu), model_.predictor.host);
    const Dtype dtype = run.workload.value_or(Workload{}).dtype;
    if (dtype == Dtype::int8 || dtype == Dtype::int4)
      run.time_basis["products"] = bitsandbytes_method;
  } else {
    run.ceilings = listed_ceilings(*gpu, model, run.workload.value_or(Workload{}).dtype);
    model_.predictor.time(run, model, *gpu);
  }
  if (!model_.installed) apply_roofline(run, model);
}

Outcome WorkerTarget::size(const Workload& asked, const Trial& trial) {
  const auto* gpu = std::get_if<Gpu>(&device_);
  const ModelSpec* spec = model_.spec();
  const bool is_virtual_model = gpu != nullptr && spec != nullptr;
  const Workload workload =
      is_virtual_model ? as_loaded(*spec, asked, gpu->compute_capability) : asked;
  Task task{.model = payload_, .workload = workload, .repeats = repeats_for(trial.purpose)};
  // One rank runs alone, so what it would hold to communicate comes off its card.
  std::map<std::string, std::int64_t> outside_parts;
  std::int64_t nccl_bytes = 0;
  if (gpu != nullptr && workload.options.tp > 1) {
    outside_parts = outside_parts_with_nccl(*gpu, workload.options.tp);
    nccl_bytes = sum_of(outside_parts) - gpu->outside_allocator_bytes;
  }
  if (gpu != nullptr) {
    task.capacity_bytes = std::max(trial.capacity_bytes.value_or(gpu->capacity_bytes) - nccl_bytes,
                                   gpu->outside_allocator_bytes + 1);
  }
  const bool installed = model_.installed;
  Run run = run_once(task, trial);
  if (!installed) run.engine = {.name = builtin_engine, .version = MEMPROF_VERSION};
  if (gpu != nullptr) run.device.capacity_bytes = gpu->capacity_bytes;
  if (run.out_of_memory && trial.purpose == Purpose::search) {
    forget_memory(run, "the run did not finish");
  } else if (run.out_of_memory) {
    trial.on_step("out of memory; measuring by how much");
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
  if (spec == nullptr) {
    run.workload.reset();
    run.label = joined(model_.request.input_shapes, " ");
  }
  return {.run = run, .counts = worker_.counts()};
}

}  // namespace

Target start_worker(const LoadedModel& model, const std::variant<DecoderModel, Script>& payload,
                    const DeviceChoice& device, const JobCallbacks& callbacks) {
  const auto target = std::make_shared<WorkerTarget>(model, payload, device, callbacks);
  const auto too_large = [&](const Workload& one) { return !!target->host_shortage(one.dtype); };
  if (std::ranges::all_of(model.workloads, too_large))
    throw InputError(target->host_shortage(model.workloads.back().dtype).value_or(""));
  return {.size = std::bind_front(&WorkerTarget::size, target), .worker = target->ready()};
}

}  // namespace memprof::transformers
