#include "models/job/fit.hpp"
#include <algorithm>
#include <atomic>

#include <fmt/format.h>

#include "models/job/gguf_job.hpp"
#include "models/job/plan.hpp"
#include "models/job/spare_cores.hpp"
#include "models/job/target.hpp"
#include "models/job/vllm_run.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

constexpr double largest_margin = 0.5;

/// One plan, with the workloads of every degree.
Plan plan_fit(const FitRequest& fit, Request request) {
  if (request.gpus.empty() && !request.gpu_memory_bytes) {
    for (const Gpu& gpu : gpu_catalogue()) request.gpus.push_back(gpu.key);
  }
  if (request.contexts.empty()) {
    request.contexts = {load_model_source(request.model, request.weights).spec.max_context};
  }
  Plan all;
  for (const std::int64_t degree : fit.degrees) {
    request.options.tp = degree;
    Plan plan = make_plan(request);
    plan.workloads.insert(plan.workloads.begin(), all.workloads.begin(), all.workloads.end());
    for (const std::string& note : all.notes) {
      if (std::ranges::count(plan.notes, note) == 0) plan.notes.push_back(note);
    }
    all = std::move(plan);
  }
  return all;
}

}  // namespace

double usual_margin(const RunnerOptions& options) {
  return sizes_pool(options) ? 0 : FitRequest{}.margin;
}

Fit find_fit(const FitRequest& request, const JobCallbacks& callbacks) {
  if (request.margin < 0 || request.margin > largest_margin)
    throw InputError("--margin must be from 0% to 50%");
  if (reads_gguf(request.request.options)) return fit_gguf(request);
  const Plan plan = plan_fit(request, request.request);
  Fit fit{.model = plan.model_name,
          .axis = request.request.contexts.empty() ? Axis::context : Axis::batch,
          .margin = request.margin,
          .notes = plan.notes,
          .installed = plan.installed,
          .stored_as = plan.stored_as()};
  for (const DeviceChoice& device : plan.devices) {
    const auto* gpu = std::get_if<Gpu>(&device);
    if (const auto note =
            gpu != nullptr ? resized_note(gpu->key, gpu->capacity_bytes) : std::nullopt)
      fit.notes.push_back(*note);
  }
  const auto caller = std::this_thread::get_id();
  std::atomic<std::int64_t> finished = 0;
  const Target::Context context{
      .request = request.request, .plan = plan, .should_stop = callbacks.should_stop};
  const auto answer = [&](Target& target, const Gpu& gpu, const Workload& start) {
    const auto margin_bytes =
        static_cast<std::int64_t>(request.margin * static_cast<double>(gpu.capacity_bytes));
    FitResult result{
        .gpu = gpu.key, .capacity_bytes = gpu.capacity_bytes - margin_bytes, .workload = start};
    const auto report = [&](const Workload& workload) {
      if (callbacks.on_progress && std::this_thread::get_id() == caller) {
        callbacks.on_progress(
            {.finished_runs = finished,
             .total_runs = plan.runs(),
             .run = fmt::format("{}, {}", gpu.key, name_of(workload.dtype)),
             .step = fmt::format("batch {}, context {}", workload.batch, workload.context)});
      }
    };
    const auto run = [&](const Workload& workload) {
      report(workload);
      return target.run(
          workload, {},
          {.repeats = 0, .capacity_bytes = result.capacity_bytes, .verdict_only = true});
    };
    try {
      if (plan.sizes_pool) {
        report(start);
        return fit_vllm(context, gpu, start, fit.axis, margin_bytes);
      }
      result.found =
          find_largest({.axis = fit.axis,
                        .workload = start,
                        .limit = fit.axis == Axis::batch ? most_batch : plan.spec()->max_context,
                        .margin_bytes = margin_bytes,
                        .run = run});
      if (const auto& found = result.found.run; found && found->workload)
        result.workload.options.runtime_version = found->workload->options.runtime_version;
    } catch (const RunError& error) {
      result.error = error.what();
    }
    return result;
  };
  std::vector<std::optional<FitResult>> results(plan.devices.size() * plan.workloads.size());
  try {
    share_out(request.request, plan, results.size(), [&](bool) {
      return [&, target = std::shared_ptr<Target>(), card = results.size()](std::size_t i) mutable {
        const std::size_t wanted = i / plan.workloads.size();
        if (std::exchange(card, wanted) != wanted) {
          target.reset();
          target = std::make_shared<Target>(context, plan.devices[card]);
        }
        results[i] = answer(*target, std::get<Gpu>(plan.devices[card]),
                            plan.workloads[i % plan.workloads.size()]);
        ++finished;
      };
    });
  } catch (const Stopped&) {
    fit.notes.emplace_back("INCOMPLETE: the search was stopped.");
  }
  for (auto& result : results) {
    if (result) fit.results.push_back(std::move(*result));
  }
  return fit;
}

}  // namespace memprof
