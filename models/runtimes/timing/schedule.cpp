#include "models/runtimes/timing/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "models/runtimes/runtime.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr double most_priced_steps = 8;

/// `count` steps like `pass`, each of which follows the last; and all that `times` over.
void add_steps(Schedule& schedule, const CardCurves& curves, ModelPass pass, double count,
               double times = 1) {
  const bool is_fused = pass.launcher == Launcher::graphs;
  const bool graphs = is_fused && !pass.workload.options.enforce_eager.value_or(false);
  const double priced = std::min(count, most_priced_steps);
  const double first = pass.past;
  for (int i = 0; i < priced; ++i) {
    const double alike = count / priced;
    pass.past = first + pass.tokens * (i * alike + (alike - 1) / 2);
    GpuClock clock(curves);
    if (is_fused) {
      add_fused_launches({clock, clock, clock, clock}, pass,
                         std::vector<std::int64_t>(pass.model.layers.size(), 1));
    } else {
      add_eager_launches(clock, pass);
    }
    schedule.clock.add(clock, alike * times);
    schedule.steps.push_back({.count = alike * times,
                              .gpu_ms = clock.ms(),
                              .host_calls = graphs ? 0 : clock.host_calls(),
                              .served_sequences = is_fused ? pass.sequences : 0});
  }
}

}  // namespace

Launcher launcher_of(const RunnerOptions& options) {
  return style_of(options).replays_graphs ? Launcher::graphs : Launcher::transformers;
}

Schedule schedule_prefill(const ModelSpec& share, const Workload& workload,
                          const CardCurves& curves, Launcher launcher) {
  const double batch = real(workload.batch);
  const double prompt = real(workload.prompt_tokens());
  ModelPass pass{share, workload, launcher, batch, real(prefill_step_tokens(workload))};
  // A server fills a step with whole prompts, where `generate` takes a part of each.
  if (const auto chunk = workload.options.resolved().prefill_chunk;
      chunk && launcher == Launcher::graphs) {
    pass.tokens = std::min(prompt, real(*chunk));
    pass.sequences = batch / std::ceil(batch * pass.tokens / real(*chunk));
  }
  const bool all = workload.options.logits == Logits::all;
  const double before_last = std::ceil(prompt / pass.tokens) - 1;
  Schedule schedule{.clock = GpuClock(curves)};
  pass.logits = all ? pass.tokens : 0;
  add_steps(schedule, curves, pass, before_last, batch / pass.sequences);
  pass.past = before_last * pass.tokens;
  pass.tokens = prompt - pass.past;
  pass.logits = all ? pass.tokens : 1;
  add_steps(schedule, curves, pass, 1, batch / pass.sequences);
  return schedule;
}

Schedule schedule_decode(const ModelSpec& share, const Workload& workload, const CardCurves& curves,
                         Launcher launcher) {
  Schedule schedule{.clock = GpuClock(curves)};
  add_steps(schedule, curves,
            {share, workload, launcher, real(workload.batch), 1, real(workload.prompt_tokens()), 1},
            real(workload.new_tokens));
  return schedule;
}

}  // namespace memprof
