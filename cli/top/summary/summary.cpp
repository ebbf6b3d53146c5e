#include "cli/top/summary/summary.hpp"

#include <algorithm>
#include <fstream>

#include "base/files.hpp"
#include "cli/top/assess.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/output/snapshot_json.hpp"

namespace memprof::top {
namespace {

using enum Metric;

constexpr std::array summarised = {
    memory_used,   memory_total, shared_used, gpu_util,    memory_activity, sm_active,
    tensor_active, dram_active,  power,       power_limit, temperature,     memory_temperature};

/// A longer wait than both is the pause between two recordings in one file, or a suspended machine.
constexpr double gap_intervals = 10;
constexpr double shortest_gap_s = 10;

SampleTimes clock_of(std::vector<std::optional<double>> times) {
  SampleTimes clock{.elapsed = {0}};
  std::vector<double> waits;
  for (std::size_t i = 1; i < times.size(); ++i)
    waits.push_back(times[i].value_or(0) - times[i - 1].value_or(0));
  std::vector<double> sorted = waits;
  std::erase_if(sorted, [](double wait) { return wait <= 0; });
  std::ranges::sort(sorted);
  clock.timed = !sorted.empty() && std::ranges::count(times, std::optional<double>()) == 0;
  const double usual = clock.timed ? sorted[(sorted.size() - 1) / 2] : 1;
  waits.push_back(usual);
  for (const double wait : waits) {
    const bool gap =
        clock.timed && (wait < 0 || wait > std::max(gap_intervals * usual, shortest_gap_s));
    clock.gaps += gap ? 1 : 0;
    clock.elapsed.push_back(clock.elapsed.back() + (clock.timed && !gap ? wait : usual));
  }
  clock.times_unix_s = std::move(times);
  return clock;
}

void note_gpu(std::vector<GpuSummary>& gpus, const Gpu& gpu, std::size_t sample) {
  auto found = std::ranges::find_if(gpus, [&](const GpuSummary& at) {
    const auto differ = [](const Text& a, const Text& b) { return a && b && a != b; };
    return at.identity.index == gpu.index && !differ(at.identity.uuid, gpu.uuid) &&
           !differ(at.identity.name, gpu.name);
  });
  if (found == gpus.end()) found = gpus.insert(found, {.identity = stale_copy(gpu, "")});
  for (const Metric metric : summarised) {
    if (gpu.readings[metric]) found->readings[metric].add(sample, gpu.readings[metric]);
  }
  for (const Instance& instance : gpu.instances) {
    if (instance.readings[memory_used])
      found->instances[instance.id].add(sample, instance.readings[memory_used]);
  }
  const auto note = [&](const char* topic, const Text& state) {
    if (state) found->states[topic][*state].add(sample, 1);
  };
  note("health", gpu.stale_reason ? "STALE" : gpu.health);
  note("workload", gpu.workload_class);
  if (gpu.bottleneck)
    note(gpu.bottleneck->hint ? "bottleneck_hint" : "bottleneck", gpu.bottleneck->kind);
  for (const std::string& cause : gpu.throttled_by.value_or(std::vector<std::string>()))
    note("throttled_by", cause);
}

void note_process(std::vector<ProcessSummary>& of_pid, const Process& process, std::size_t sample) {
  if (of_pid.empty() || !of_pid.back().identity.is_same(process)) of_pid.emplace_back();
  ProcessSummary& summary = of_pid.back();
  summary.identity = process;
  summary.guessed = summary.guessed || process.is_guessed();
  summary.seen.add(sample, 1);
  summary.vram.add(sample, process.gpu_memory_bytes());
  summary.shared.add(sample, process.shared_memory_bytes());
  summary.ram.add(sample, process.ram_bytes);
}

}  // namespace

void Course::add(std::size_t sample, std::optional<double> value) {
  if (!value || (!steps.empty() && steps.back().last == sample)) return;
  if (!steps.empty() && steps.back().last + 1 == sample && steps.back().value == *value) {
    steps.back().last = sample;
  } else {
    steps.push_back({sample, sample, *value});
  }
}

const Course::Step& Course::peak() const {
  return *std::ranges::max_element(steps, {}, &Step::value);
}

double Course::growth_since(std::size_t sample) const {
  const auto later =
      std::ranges::upper_bound(steps.begin() + 1, steps.end(), sample, {}, &Step::first);
  return steps.back().value - std::prev(later)->value;
}

double SampleTimes::span(const Course& course) const {
  double sum = 0;
  for (const Course::Step& step : course.steps) sum += span(step.first, step.last);
  return sum;
}

double SampleTimes::mean(const Course& course) const {
  double sum = 0;
  for (const Course::Step& step : course.steps) sum += step.value * span(step.first, step.last);
  return span(course) > 0 ? sum / span(course) : course.steps.back().value;
}

double SampleTimes::second_half_growth(const Course& course) const {
  const double halfway = (elapsed[course.steps[0].first] + elapsed[course.steps.back().last]) / 2;
  return course.growth_since(std::ranges::lower_bound(elapsed, halfway) - elapsed.begin());
}

bool is_recording(const std::string& path) {
  if (!is_file(path)) return false;
  // Room for a whole snapshot, whose keys a script may have put in another order.
  std::string start(mib, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  // With its NULs gone, UTF-16 reads alike.
  std::erase_if(start, [](char c) { return c >= 0 && c <= ' '; });
  return contains(start, std::string(R"("format":")") + snapshot_format + '"');
}

Summary summarise_recording(const std::string& path) {
  Summary summary{.name = path};
  const std::unique_ptr<Source> source = make_replay_source(path);
  Assessor assessor;
  Snapshot problems;
  std::vector<std::optional<double>> times;
  std::map<std::int64_t, std::vector<ProcessSummary>> by_pid;
  while (std::optional<Snapshot> snapshot = source->read()) {
    assessor.assess(*snapshot);
    summary.simulated = summary.simulated || snapshot->simulated;
    for (const std::string& warning : snapshot->warnings) problems.warn(warning);
    for (const Gpu& gpu : snapshot->gpus) note_gpu(summary.gpus, gpu, times.size());
    for (const Process& process : snapshot->processes)
      note_process(by_pid[process.pid], process, times.size());
    times.push_back(snapshot->time_unix_s);
  }
  summary.clock = clock_of(std::move(times));
  summary.warnings = std::move(problems.warnings);
  std::ranges::stable_sort(summary.gpus, {},
                           [](const GpuSummary& at) { return at.identity.index; });
  for (auto& [pid, of_pid] : by_pid)
    std::ranges::move(of_pid, std::back_inserter(summary.processes));
  std::ranges::stable_sort(summary.processes, std::greater(), [](const ProcessSummary& at) {
    const auto peak = [](const Course& course) { return course.empty() ? 0 : course.peak().value; };
    return peak(at.vram) + peak(at.shared);
  });
  return summary;
}

}  // namespace memprof::top
