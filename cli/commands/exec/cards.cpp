#include "cli/commands/exec/cards.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/console/output.hpp"

namespace memprof::cli {
namespace {

void add_rent(Run& run, const Prices& prices, std::int64_t gpus) {
  if (const auto found = quote(prices, run.device.gpu.value_or(""), gpus, 1))
    run.rent = {found->cost_per_hour, prices.currency, prices.source};
}

}  // namespace

exec::Outcome run_on_each_card(const exec::Program& program, const Prices& prices,
                               const std::function<exec::Outcome(exec::Program)>& run) {
  if (program.devices.size() < 2) {
    exec::Outcome outcome = run(program);
    for (Run& one : outcome.profile.runs) {
      if (one.step) add_rent(one, prices, program.gpu_count);
    }
    return outcome;
  }
  std::optional<exec::Outcome> all;
  std::optional<Exit> failure;
  for (const DeviceChoice& device : program.devices) {
    if (all && exec::was_interrupted()) {
      ++all->profile.missing_runs;
      continue;
    }
    notice("on " + printable(key_of(device)));
    exec::Program on_card = program;
    on_card.devices = {device};
    exec::Outcome outcome = run(on_card);
    Profile& profile = outcome.profile;
    const std::string where = " on " + key_of(device);
    for (Recommendation& advice : profile.recommendations) advice.baseline_run += where;
    for (SpeedAdvice& advice : profile.speed_advice) advice.run += where;
    for (Run& one : profile.runs) {
      one.id += where;
      add_rent(one, prices, program.gpu_count);
      // Some are of its card alone.
      one.notes.insert(one.notes.begin(), profile.notes.begin(), profile.notes.end());
    }
    profile.notes.clear();
    // Running out of memory on one card is an answer, and any other failure is the command's.
    const bool is_too_small =
        std::ranges::count(profile.runs, Status::out_of_memory, &Run::status) > 0;
    if (!outcome.exit.succeeded() && !is_too_small) {
      notice(
          fmt::format("on {} the program {}", printable(key_of(device)), outcome.exit.describe()));
      failure = outcome.exit;
    }
    if (!all) {
      all = std::move(outcome);
      continue;
    }
    std::ranges::move(profile.runs, std::back_inserter(all->profile.runs));
    std::ranges::move(profile.recommendations, std::back_inserter(all->profile.recommendations));
    std::ranges::move(profile.speed_advice, std::back_inserter(all->profile.speed_advice));
    if (outcome.exit.succeeded() || exec::was_interrupted()) all->exit = outcome.exit;
  }
  if (all && failure) all->exit = *failure;
  return std::move(all).value_or(exec::Outcome{});
}

}  // namespace memprof::cli
