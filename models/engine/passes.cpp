#include "models/engine/passes.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "hardware/sensor_watch.hpp"
#include "memprof/profiler.hpp"
#include "models/engine/device.hpp"
#include "models/engine/generation.hpp"
#include "models/engine/stopwatch.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::runner {
namespace {

constexpr const char* load_phase = "load";

Generation start(const Subject& s) {
  if (!s.model) throw RunError("the model is not loaded");
  return {*s.model, s.workload, s.spec.vocabulary(), s.loader.device};
}

std::function<void(std::int64_t)> progress_of(const Subject& subject) {
  using Clock = std::chrono::steady_clock;
  return [&subject, told = Clock::now()](std::int64_t length) mutable {
    if (Clock::now() - told < std::chrono::milliseconds(250)) return;
    told = Clock::now();
    subject.on_step(
        fmt::format("measuring memory: token {} of {}", length, subject.workload.context));
  };
}

void note_kernels(Run& run, const char* name, const decoder::KernelLog& kernels) {
  if (PhaseResult* phase = find_phase(run, name)) {
    phase->attention_kernels.assign(kernels.begin(), kernels.end());
  }
}

void note_time(Run& run, const char* name, const std::vector<double>& samples_ms) {
  if (PhaseResult* phase = find_phase(run, name)) {
    phase->time = {
        .source = TimeSource::measured, .median_ms = median(samples_ms), .samples_ms = samples_ms};
  }
}

}  // namespace

Run measure_memory(Subject& subject) {
  Profiler profiler({.device = subject.loader.device, .post_mortem_path = {}, .stacks = false});
  std::optional<Generation> generation;
  decoder::KernelLog prefill_kernels;
  decoder::KernelLog decode_kernels;
  try {
    subject.on_step("loading");
    subject.model.emplace(subject.spec, subject.loader);
    subject.on_step("measuring memory");
    generation.emplace(start(subject));
    generation->sequences().replays_layers = subject.replays_layers;
    generation->sequences().on_pass = progress_of(subject);
    generation->run_in_phases(&prefill_kernels, &decode_kernels);
  } catch (const c10::Error&) {
    if (!profiler.finish().runs[0].out_of_memory) throw;
  }

  Run run = profiler.finish().runs[0];
  run.workload = subject.workload;
  run.survivors.clear();
  if (generation && has_mixer<LinearAttentionSpec>(subject.spec)) {
    run.memory.recurrent_state_bytes = generation->sequences().recurrent_state_bytes();
  }
  // This pass ran cold, and under the Profiler.
  forget_times(run, "the phases were not timed");
  if (!run.memory.peak_phase) run.memory.peak_phase = load_phase;
  note_kernels(run, prefill_phase, prefill_kernels);
  note_kernels(run, decode_phase, decode_kernels);
  if (auto& failure = run.out_of_memory) {
    if (failure->phase.empty()) failure->phase = subject.model ? "cache set-up" : load_phase;
    run.error = fmt::format("out of memory in {}, on a request of {}", failure->phase,
                            format_size(failure->request_bytes));
  }
  return run;
}

void measure_time(const Subject& subject, std::int64_t repeats, Run& run) {
  const c10::Device device = subject.loader.device;
  // The first pass built kernels' plans, but the allocator's cache settles only in the second.
  subject.on_step("warming up");
  start(subject).run_in_phases(nullptr, nullptr);

  std::optional<nvml::SensorWatch> sensors;
  try {
    if (device.is_cuda()) sensors.emplace(nvml::Card(uuid_of(device)));
  } catch (const nvml::Unavailable& error) {
    explain(run, {"sensors"}, error.what());
  }
  std::vector<double> prefill_ms;
  std::vector<double> decode_ms;
  for (std::int64_t pass = 1; pass <= repeats; ++pass) {
    subject.on_step(fmt::format("timing {}/{}", pass, repeats));
    Generation generation = start(subject);
    prefill_ms.push_back(time_ms(device, [&] { generation.prefill(); }));
    decode_ms.push_back(time_ms(device, [&] { generation.decode(); }));
  }
  if (sensors) sensors->finish(run, repeats * subject.workload.batch * subject.workload.new_tokens);
  note_time(run, prefill_phase, prefill_ms);
  note_time(run, decode_phase, decode_ms);
}

void trace_kernels(const Subject& subject, Run& run) {
  subject.on_step("tracing kernels");
  Generation generation = start(subject);
  Profiler profiler({.device = subject.loader.device,
                     .post_mortem_path = {},
                     .trace_kernels = true,
                     .stacks = false});
  generation.run_in_phases(nullptr, nullptr);
  Run traced = profiler.finish().runs[0];

  run.trace = traced.trace;
  explain(run, {"trace"}, why_missing(traced, "trace"));
  for (const Finding& finding : traced.findings) {
    if (has_code(finding, "lost_trace_records")) add_finding(run, finding);
  }
  for (PhaseResult& phase : run.phases) {
    const PhaseResult* twin = find_phase(traced, phase.name);
    if (twin != nullptr) phase.trace = twin->trace;
    // Tracing slows the host and not the kernels, so its own pass would make the GPU look idle.
    if (phase.trace && phase.time && phase.time->median_ms > 0) {
      phase.trace->busy_share = std::min(1.0, phase.trace->busy_ms / phase.time->median_ms);
    }
  }
}

}  // namespace memprof::runner
