#include "models/questions/sizer.hpp"

#include <fmt/format.h>

#include "analysis/card_caveats.hpp"
#include "base/units.hpp"
#include "profile/finalise.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// For a run by rule that has no pool to fill the card: it fits if its parts add up to less.
void judge_by_headroom(Run& run, const Trial& trial) {
  const std::int64_t whole = run.device.capacity_bytes.value_or(0);
  const std::int64_t spare =
      run.memory.headroom_bytes.value_or(0) - (whole - trial.capacity_bytes.value_or(whole));
  if (run.status != Status::ok) return;
  mark_if_within_capacity_error(run);
  if (spare >= 0) return;
  run.status = Status::out_of_memory;
  run.error = fmt::format("It needs {} more than the card has", format_size(-spare));
}

}  // namespace

std::string run_id(const std::string& device_key, const Workload& workload,
                   const Request& request) {
  if (!request.input_shapes.empty()) return device_key + "/" + joined(request.input_shapes, "/");
  return fmt::format("{}/{}/b{}/c{}", device_key, name_of(workload.dtype), workload.batch,
                     workload.context);
}

bool may_use_spare_cores(const LoadedModel& model) {
  const Request& request = model.request;
  return request.use_spare_cores && request.launcher.empty() && !model.installed &&
         !runtime_of(request.options).follows_rules &&
         model.predictor.cards.size() == model.devices.size();
}

Sizer::Sizer(const LoadedModel& model, DeviceChoice device, JobCallbacks callbacks)
    : model_(model),
      device_(std::move(device)),
      callbacks_(std::move(callbacks)),
      target_(model.start(device_, callbacks_)) {}

Outcome Sizer::size(const Workload& workload, const Trial& trial) {
  Outcome outcome = target_.size(workload, trial);
  Run& run = outcome.run;
  run.id = run_id(key_of(device_), workload, model_.request);
  if (run.label.empty())
    run.label = fmt::format("{}, batch {}, context {}", name_of(workload.dtype), workload.batch,
                            workload.context);
  run.memory.pool_users = outcome.users;
  finalise(run);
  if (is_by_rule(run) && !outcome.pool) judge_by_headroom(run, trial);
  return outcome;
}

Search Sizer::search(Axis axis, const Workload& workload, std::int64_t limit, const Trial& trial) {
  const std::int64_t whole = gpu() != nullptr ? gpu()->capacity_bytes : 0;
  return {.axis = axis,
          .workload = workload,
          .limit = limit,
          .margin_bytes = whole - trial.capacity_bytes.value_or(whole),
          .by_rule = runtime().follows_rules,
          .run = [this, trial](const Workload& tried) {
            if (!runtime().follows_rules)
              trial.on_step(fmt::format("batch {}, context {}", tried.batch, tried.context));
            return size(tried, {.purpose = trial.purpose,
                                .capacity_bytes = trial.capacity_bytes,
                                .chooses_settings = trial.chooses_settings})
                .run;
          }};
}

}  // namespace memprof
