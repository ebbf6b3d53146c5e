// A set of runs, and its file. docs/profile.md defines every field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memprof/export.hpp"
#include "memprof/run.hpp"

namespace memprof {

/// The newest version of the file format that this release reads, and the one it writes.
inline constexpr int profile_version = 1;

enum class Producer : std::uint8_t { run, library, exec, imported };
enum class Weights : std::uint8_t { synthetic, real };

struct Environment {
  std::string memprof;
  std::optional<std::string> libtorch;
  std::optional<std::string> cuda;
};

struct ModelInfo {
  std::string name;
  std::string architecture;
  std::int64_t parameters = 0;
  Weights weights = Weights::synthetic;
  std::optional<std::int64_t> max_context;
  /// Set when some layers attend to a window only.
  std::optional<std::int64_t> sliding_window;
  /// Differs when the config does, or a TorchScript model's file.
  std::optional<std::string> digest;
  /// Of a vision or audio tower, which `parameters` leaves out.
  std::optional<std::int64_t> vision_parameters;
  /// What Dtype::stored is for this checkpoint, as "FP8".
  std::optional<std::string> stored_as;
};

struct Savings {
  std::optional<std::int64_t> allocated_bytes;
  std::optional<std::int64_t> reserved_bytes;
};

enum class Goal : std::uint8_t {
  fit,     ///< The baseline is out of memory, and with this it runs.
  memory,  ///< It saves memory.
};

/// Each phase's time with a change, over its time without.
struct TimeRatio {
  TimeSource source = TimeSource::estimated;
  double prefill = 1;
  double decode = 1;
  /// Of a prediction: with the fastest processor that its range allows for.
  std::optional<double> fast_host_decode;
};

struct Recommendation {
  std::string action;
  /// Add these to the baseline's flags, in place of any of the same name.
  std::vector<std::string> flags;
  std::string baseline_run;
  Savings saves;
  Goal goal = Goal::memory;
  /// False when the savings are estimates from the baseline's split.
  bool rerun = false;
  /// Whether the rerun completed on the baseline's device.
  std::optional<bool> fits;
  std::optional<TimeRatio> time;
  /// Whether it can change the model's output by more than rounding does.
  bool lossy = false;
  std::optional<Quality> quality;
  /// An estimate of the catalogue's smallest GPU that then holds the run.
  std::optional<std::string> smallest_gpu;
  /// The nearest setting in "transformers" and in "vllm", in "trainer" or "deepspeed" for training,
  /// in "diffusers" for a pipeline, or in "pytorch" or "cuda" for any program.
  std::map<std::string, std::string> settings;
  /// For a setting that takes other kernels than `flags` do: what it does to speed, estimated.
  std::map<std::string, std::string> setting_speeds;
  /// Where the runtime has a command line: the one that starts it with this change.
  std::optional<std::string> command;
  /// As Memory::pool_users, with this change.
  std::optional<std::int64_t> pool_users;
  /// What a change that offloads adds to the host's memory, over all ranks. Estimated.
  std::optional<std::int64_t> host_bytes;
  /// The time to train on the same data with it, over that without. Estimated.
  std::optional<double> step_ratio;
};

/// What follows from a phase's verdict. It was not tried.
struct SpeedAdvice {
  std::string run;
  std::string phase;
  std::string action;
  /// Where it could be priced: the time of a token with it, over that without.
  std::optional<double> time_ratio;
};

/// What `exec --search` found. The profile's runs are those at `value`, or else at `too_large`.
struct SearchResult {
  std::string name;
  /// Unset if nothing fits.
  std::optional<std::int64_t> value;
  /// The smallest above it that did not fit. Unset if `value` is the end of the range.
  std::optional<std::int64_t> too_large;
  /// In their order.
  std::vector<std::int64_t> tried;
  /// Set if the peak stopped growing at `value`: the end of the range, where it is still the same.
  std::optional<std::int64_t> same_peak_at;
};

/// The state of the project that was profiled.
struct Source {
  std::optional<std::string> commit;
  /// The commit's, or else that of the profile, in UTC, as "2026-03-01T12:00:00Z".
  std::string date;
  /// The commit before it, which orders those of one second.
  std::optional<std::string> parent;
  /// Whether tracked files differed from the commit.
  bool modified = false;
};

struct MEMPROF_API Profile {
  Producer producer = Producer::library;
  Environment environment;
  std::optional<ModelInfo> model;
  std::vector<Run> runs;
  std::vector<Recommendation> recommendations;
  /// What a reader should know about every run.
  std::vector<std::string> notes;
  /// Runs that were asked for and not made, because the job was stopped.
  std::int64_t missing_runs = 0;
  std::vector<SpeedAdvice> speed_advice;
  std::optional<SearchResult> search;
  std::optional<Source> source;

  std::string to_json() const;
  /// The timelines in Chrome's Trace Event Format, which Perfetto opens.
  std::string to_chrome_trace() const;
  /// Throws InputError.
  static Profile from_json(std::string_view text);

  /// Replaces the file in one step, so a failure leaves the old one whole. Throws RunError.
  void save(const std::filesystem::path& path) const;
  /// Throws InputError.
  static Profile load(const std::filesystem::path& path);
};

}  // namespace memprof
