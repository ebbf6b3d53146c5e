#include "models/questions/self_fit.hpp"

#include <fmt/format.h>

#include "models/runtimes/options.hpp"
#include "profile/findings.hpp"

namespace memprof {
namespace {

/// Unset where it would not hold the load that was asked for.
std::optional<Workload> self_fitted(Sizer& sizer, const Workload& workload,
                                    std::int64_t least_context) {
  // The engine knows nothing of the load. But if it can hold that, it chooses at least as much.
  const bool has_load = !sizer.model().request.contexts.empty();
  Workload found = workload;
  if (!has_load) found.batch = 1;
  const Trial trial{.purpose = Purpose::search};
  const auto longest =
      find_largest(sizer.search(Axis::context, found, workload.context, trial)).run;
  // Where nothing fits, it goes on with the least that it may take.
  set_axis(found, Axis::context,
           longest && longest->workload ? longest->workload->context
                                        : std::min(workload.context, least_context));
  if (has_load && found.context < workload.context) return std::nullopt;
  const std::string& length = sizer.runtime().flags().length_setting;
  if (const auto started = sizer.size(found, trial).deployment)
    found.options.settings[length] = setting_of(started->options, length);
  found.batch = workload.batch;
  return found;
}

}  // namespace

Outcome size_as_started(Sizer& sizer, const Workload& workload, const Trial& trial) {
  const LoadedModel& model = sizer.model();
  const auto least = model.least_self_fitted_context;
  const Workload fitted =
      least ? self_fitted(sizer, workload, *least).value_or(workload) : workload;
  Outcome outcome = sizer.size(fitted, trial);
  if (fitted.context == workload.context) return outcome;
  outcome.run.notes.push_back(fmt::format(
      "The command leaves {} to choose what fits, and this is about what it would choose.",
      sizer.runtime().name));
  // A pool's longest context starts whichever way the rules are off.
  if (outcome.pool && outcome.users == workload.batch && model.request.contexts.empty())
    drop_findings(outcome.run, "too_close");
  return outcome;
}

}  // namespace memprof
