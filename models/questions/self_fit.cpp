#include "models/questions/self_fit.hpp"

#include <fmt/format.h>

#include "models/questions/largest.hpp"
#include "models/runtimes/options.hpp"

namespace memprof {
namespace {

/// Unset where it would not hold the load that was asked for.
std::optional<Workload> self_fitted(Sizer& sizer, const Workload& workload, const SelfFit& fit) {
  // The engine knows nothing of the load. But if it can hold that, it chooses at least as much.
  const bool has_load = !sizer.model().request.contexts.empty();
  Workload start = workload;
  if (!has_load) start.batch = 1;
  if (fit.least_context) start.context = std::min(workload.context, *fit.least_context);
  const Trial trial{.purpose = Purpose::search,
                    .capacity_bytes = sizer.gpu()->capacity_bytes - fit.margin_bytes};
  const auto limit = fit.least_context ? std::optional(workload.context) : std::nullopt;
  std::optional<Workload> found =
      answer_of(longest_or_most_layers(sizer, start, limit, fit.offloads, trial));
  // Where nothing leaves its margin, it goes on with the least that it may take.
  if (!found) {
    if (limit) set_axis(start, Axis::context, start.context);
    if (fit.offloads) start.options.gpu_layers = 0;
    found = start;
  }
  if (has_load && found->context < workload.context) return std::nullopt;
  const std::string& length = sizer.runtime().flags().length_setting;
  if (const auto started = sizer.size(*found, trial).deployment)
    found->options.settings[length] = setting_of(started->options, length);
  found->batch = workload.batch;
  if (found->options.gpu_layers == sizer.model().all_layers) found->options.gpu_layers.reset();
  return found;
}

}  // namespace

Outcome size_as_started(Sizer& sizer, const Workload& workload, const Trial& trial) {
  const LoadedModel& model = sizer.model();
  const Workload fitted =
      model.self_fit ? self_fitted(sizer, workload, *model.self_fit).value_or(workload) : workload;
  Outcome outcome = sizer.size(fitted, trial);
  Run& run = outcome.run;
  const bool offloaded = fitted.options.gpu_layers != workload.options.gpu_layers;
  if (!offloaded && fitted.context == workload.context) return outcome;
  run.notes.push_back(fmt::format(
      "The command leaves {} to choose what fits, and this is about what it would choose.",
      sizer.runtime().name));
  if (offloaded) {
    warn(
        run, "layers_on_host",
        "Only {on_card} of {layers} layers fit on the card. The rest run, more slowly, on the CPU.",
        {{"on_card", fitted.options.gpu_layers.value_or(0)},
         {"layers", model.all_layers.value_or(0)}});
  }
  // A pool's longest context starts whichever way the rules are off.
  if (outcome.pool && outcome.users == workload.batch && model.request.contexts.empty())
    drop_findings(run, "too_close");
  return outcome;
}

}  // namespace memprof
