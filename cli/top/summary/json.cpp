#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json_fields.hpp"
#include "cli/top/summary/present.hpp"

namespace memprof::top {
namespace {

/// Whole where it is, and else without the noise of sums.
OrderedJson tidy_number(double value) {
  value = std::round(value * 1e3) / 1e3;
  return value == std::floor(value) ? OrderedJson(std::llround(value)) : OrderedJson(value);
}

OrderedJson seconds_json(const SampleTimes& clock, double span) {
  return clock.timed ? tidy_number(span) : OrderedJson();
}

OrderedJson course_json(const Course& course, const SampleTimes& clock) {
  if (course.empty()) return {};
  return {{"first", tidy_number(course.steps[0].value)},
          {"last", tidy_number(course.steps.back().value)},
          {"mean", tidy_number(clock.mean(course))},
          {"peak", tidy_number(course.peak().value)},
          {"peak_time_unix_s", to_json_value(clock.times_unix_s[course.peak().first])},
          {"growth", tidy_number(course.growth_since(0))},
          {"second_half_growth", tidy_number(clock.second_half_growth(course))}};
}

OrderedJson gpu_json(const GpuSummary& gpu, const SampleTimes& clock) {
  OrderedJson json = {{"index", gpu.identity.index},
                      {"vendor", gpu.identity.vendor},
                      {"name", to_json_value(gpu.identity.name)},
                      {"uuid", to_json_value(gpu.identity.uuid)},
                      {"readings", OrderedJson::object()},
                      {"states", OrderedJson::object()},
                      {"mig_instances", OrderedJson::array()}};
  for (const auto& [metric, course] : gpu.readings)
    json["readings"][info_of(metric).key] = course_json(course, clock);
  for (const auto& [topic, states] : gpu.states) {
    for (const auto& [state, course] : states) {
      json["states"][topic][state] = {{"time_s", seconds_json(clock, clock.span(course))},
                                      {"share", tidy_number(clock.span(course) / clock.length())}};
    }
  }
  for (const auto& [id, course] : gpu.instances)
    json["mig_instances"].push_back(
        {{"id", id}, {"memory_used_bytes", course_json(course, clock)}});
  return json;
}

}  // namespace

std::string summary_as_json(const Summary& summary) {
  const SampleTimes& clock = summary.clock;
  OrderedJson json = {{"format", "memprof.recording_summary"},
                      {"version", 1},
                      {"simulated", summary.simulated},
                      {"samples", clock.times_unix_s.size()},
                      {"first_time_unix_s", to_json_value(clock.times_unix_s.front())},
                      {"last_time_unix_s", to_json_value(clock.times_unix_s.back())},
                      {"recorded_s", seconds_json(clock, clock.length())},
                      {"gaps", clock.gaps},
                      {"gpus", OrderedJson::array()},
                      {"processes", OrderedJson::array()},
                      {"warnings", summary.warnings}};
  for (const GpuSummary& gpu : summary.gpus) json["gpus"].push_back(gpu_json(gpu, clock));
  for (const ProcessSummary& process : summary.processes) {
    json["processes"].push_back(
        {{"pid", process.identity.pid},
         {"start_time_unix_s", to_json_value(process.identity.start_time_unix_s)},
         {"name", to_json_value(process.identity.name)},
         {"size_is_guessed", process.guessed},
         {"seen_s", seconds_json(clock, clock.span(process.seen))},
         {"gpu_memory_bytes", course_json(process.vram, clock)},
         {"shared_memory_bytes", course_json(process.shared, clock)},
         {"ram_bytes", course_json(process.ram, clock)}});
  }
  return readable_json(json);
}

}  // namespace memprof::top
