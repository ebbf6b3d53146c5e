// What a recording adds up to: each GPU's peaks and states, and each process's growth.
#pragma once

#include "cli/top/sources/source.hpp"

namespace memprof::top {

/// One figure's course through a recording.
struct Course {
  struct Step {
    /// The first and the last of a run of samples that have this value.
    std::size_t first = 0;
    std::size_t last = 0;
    double value = 0;
  };
  std::vector<Step> steps;

  /// Samples come in order.
  void add(std::size_t sample, std::optional<double> value);
  bool empty() const { return steps.empty(); }
  /// The earliest of the highest. Neither is for an empty course.
  const Step& peak() const;
  /// The last value less that at `sample`, or at the last reading before it.
  double growth_since(std::size_t sample) const;
};

/// When the samples were taken. Each stands for the time until the next, but not across a gap.
struct SampleTimes {
  std::vector<std::optional<double>> times_unix_s;
  /// The recorded time before each sample, and after the last. Samples count 1 if not `timed`.
  std::vector<double> elapsed;
  bool timed = false;
  std::int64_t gaps = 0;

  double length() const { return elapsed.back(); }
  double span(std::size_t first, std::size_t last) const {
    return elapsed[last + 1] - elapsed[first];
  }
  /// The time for which it has a value.
  double span(const Course& course) const;
  double mean(const Course& course) const;
  /// From halfway between its first value and its last.
  double second_half_growth(const Course& course) const;
};

struct GpuSummary {
  Gpu identity;
  std::map<Metric, Course> readings;
  /// The used memory of MIG instances, by id.
  std::map<std::int64_t, Course> instances;
  /// By topic (workload, bottleneck, health or throttled_by), and then by state.
  std::map<std::string, std::map<std::string, Course>> states;
};

struct ProcessSummary {
  /// As it was last seen.
  Process identity;
  bool guessed = false;
  Course seen;
  Course vram;
  Course shared;
  Course ram;
};

struct Summary {
  std::string name;
  bool simulated = false;
  SampleTimes clock;
  std::vector<GpuSummary> gpus;
  /// The largest first.
  std::vector<ProcessSummary> processes;
  std::vector<std::string> warnings;
};

/// Whether a regular file starts as a recording or a snapshot does.
bool is_recording(const std::string& path);

/// Throws InputError.
Summary summarise_recording(const std::string& path);

}  // namespace memprof::top
