#include "models/engine/runner.hpp"

#include <ATen/Context.h>
#include <c10/core/InferenceMode.h>

#include "memprof/profiler.hpp"
#include "models/engine/ceilings.hpp"
#include "models/engine/device.hpp"
#include "models/engine/passes.hpp"
#include "models/engine/quality.hpp"
#include "models/engine/script_run.hpp"
#include "models/footprint/shard.hpp"
#include "models/formats/config.hpp"
#include "models/runtimes/checkpoint.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::runner {
namespace {

/// Runs a step that comes after the memory pass. Its failure costs only the figures that it adds.
template <class Step>
void attempt(Run& run, const char* field, const char* description, Step step) {
  try {
    step();
  } catch (const c10::OutOfMemoryError&) {
    const std::string reason = std::string(description) + " ran out of memory";
    explain(run, {field}, reason);
    warn(run, "later_pass_failed", "The first pass fitted, but " + reason + ".");
  } catch (const RunError& error) {
    explain(run, {field}, error.what());
    warn(run, "later_pass_failed",
         "There is no figure for " + std::string(field) + ": " + error.what() + ".");
  }
}

}  // namespace

class Runner::Impl {
 public:
  Impl(const std::string& name, StepCallback on_step)
      : timed_(name != virtual_device), device_(open_device(name)), on_step_(std::move(on_step)) {
    const Profile idle = Profiler({.device = device_, .stacks = false}).finish();
    ready_ = {.device = idle.runs[0].device,
              .libtorch = idle.environment.libtorch.value_or(""),
              .cuda = idle.environment.cuda.value_or(""),
              .bandwidth_gb_per_s = decoder::speed_of(device_).bytes_per_s / 1e9};
  }

  const Ready& ready() const { return ready_; }

  Reply answer(const Task& task) {
    const c10::InferenceMode inference;
    reset_allocator(device_, task.workload.options.allocator);
    if (task.capacity_bytes && !timed_) virtual_gpu::control()->set_capacity(*task.capacity_bytes);
    at::manual_seed(0);
    const auto* model = std::get_if<DecoderModel>(&task.model);
    Reply reply = model != nullptr ? Reply{.run = generate(*model, task)}
                                   : run_script(task, device_, timed_, on_step_);
    if (reply.run && timed_ && task.repeats > 0 && ready_.device.kind == DeviceKind::virtual_gpu) {
      warn(*reply.run, "virtual_timing",
           "The CUDA device was the virtual GPU, whose kernels do nothing: times, ceilings and "
           "sensors say nothing about any hardware.");
    }
    return reply;
  }

 private:
  Run generate(const DecoderModel& model, const Task& task) {
    const bool is_virtual = ready_.device.kind == DeviceKind::virtual_gpu;
    ModelSpec spec = parse_config(model.config);
    check_workload(spec, task.workload, is_virtual);
    std::optional<Checkpoint> checkpoint;
    if (model.folder) checkpoint.emplace(*model.folder).check(spec);
    if (!loads_vision(spec, task.workload.options)) spec.vision_parameters = 0;
    spec = shard(std::move(spec), task.workload.dtype, task.workload.options.tp);

    Subject subject{.spec = spec,
                    .workload = task.workload,
                    .loader = {.device = device_,
                               .dtype = task.workload.dtype,
                               .checkpoint = checkpoint ? &*checkpoint : nullptr,
                               .has_values = !is_virtual},
                    .on_step = on_step_,
                    .replays_layers = !timed_ && task.replays_layers};
    Run run = measure_memory(subject);
    if (run.status != Status::ok) return run;

    if (!timed_) {
      explain(run, {"trace", "sensors"}, "a virtual GPU runs no kernels");
    } else if (task.repeats == 0) {
      explain(run, {"time", "bound"}, "--repeats is 0");
    } else {
      measure_speed(subject, task.repeats, run);
    }
    subject.model.reset();
    measure_quality(subject, model, run);
    return run;
  }

  void measure_speed(Subject& subject, std::int64_t repeats, Run& run) {
    attempt(run, "time", "a repeated pass", [&] { measure_time(subject, repeats, run); });
    if (device_.is_cuda()) {
      attempt(run, "trace", "the traced pass", [&] { trace_kernels(subject, run); });
    }
    subject.model.reset();
    const Dtype dtype = subject.workload.dtype;
    attempt(run, "bound", "measuring the device's ceilings", [&] {
      on_step_("measuring the device's ceilings");
      if (!ceilings_.contains(dtype)) ceilings_.emplace(dtype, measure_ceilings(device_, dtype));
      run.ceilings = ceilings_[dtype];
    });
  }

  /// A worker serves one job, and so one model: each dtype is judged once.
  void measure_quality(const Subject& subject, const DecoderModel& model, Run& run) {
    const Dtype dtype = subject.workload.dtype;
    if (!is_quantized(dtype)) {
      explain(run, {"quality"}, "the weights are not quantised");
    } else if (subject.loader.checkpoint == nullptr) {
      explain(run, {"quality"}, "not measured: the weights are synthetic");
    } else if (!subject.loader.has_values) {
      explain(run, {"quality"}, "not measured: a virtual GPU computes no values");
    } else {
      attempt(run, "quality", "measuring quality", [&] {
        on_step_("measuring quality");
        if (!judge_) judge_.emplace(subject.spec, subject.loader, model.quality_tokens);
        if (!qualities_.contains(dtype)) {
          qualities_.emplace(dtype, judge_->judge(subject.spec, subject.loader));
        }
        run.quality = qualities_[dtype];
      });
    }
  }

  bool timed_;
  c10::Device device_;
  StepCallback on_step_;
  Ready ready_;
  std::map<Dtype, Ceilings> ceilings_;
  std::optional<QualityJudge> judge_;
  std::map<Dtype, Quality> qualities_;
};

Runner::Runner(const std::string& device, std::function<void(const std::string&)> on_step)
    : impl_(std::make_unique<Impl>(device, std::move(on_step))) {}

Runner::~Runner() = default;

Ready Runner::ready() const { return impl_->ready(); }

Reply Runner::answer(const Task& task) {
  try {
    return impl_->answer(task);
  } catch (const InputError& error) {
    return {.refused = error.what(), .bad_input = true};
  } catch (const std::exception& error) {
    Run run{.device = ready().device,
            .workload = task.workload,
            .status = Status::failed,
            .error = first_line(error)};
    forget_memory(run, "the run failed");
    return {.run = run};
  }
}

}  // namespace memprof::runner
