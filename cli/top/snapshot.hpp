// One moment of a machine's GPUs and their processes. docs/snapshot.schema.json is its JSON form.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/top/metrics.hpp"

namespace memprof::top {

using Text = std::optional<std::string>;
using Count = std::optional<std::int64_t>;

enum class Kind : std::uint8_t { llm, ml, compute, graphics, video };
/// How the driver's pid was tied to a process here. In a container it may be the host's.
enum class Match : std::uint8_t { none, exact, guessed };
enum class Bucket : std::uint8_t { weights, projector, kv_cache, compute, total };
/// Best first.
enum class Evidence : std::uint8_t { load_log, server_api, estimate };
enum class Location : std::uint8_t { gpu, host, any };

constexpr auto spellings(Kind) { return std::array{"llm", "ml", "compute", "graphics", "video"}; }
constexpr auto spellings(Match) { return std::array{"none", "exact", "guessed"}; }
constexpr auto spellings(Bucket) {
  return std::array{"weights", "projector", "kv_cache", "compute", "total"};
}
constexpr auto spellings(Evidence) { return std::array{"load_log", "server_api", "estimate"}; }
constexpr auto spellings(Location) { return std::array{"gpu", "host", "any"}; }

template <class Enum>
const char* spelled(Enum value) {
  return spellings(value)[static_cast<std::size_t>(value)];
}

/// Figures of different evidence describe the same bytes, so they are never added together.
struct Figure {
  Bucket bucket = Bucket::weights;
  Evidence evidence = Evidence::estimate;
  Location location = Location::any;
  std::int64_t bytes = 0;
  /// What it was read or worked out from, in words.
  std::string basis;
};

/// What is inside an LLM process.
struct Inspection {
  Text server;
  Text model;
  /// load_log, server_api, mapped_file or command_line.
  Text model_evidence;
  Text architecture;
  Count context_tokens;
  std::vector<Figure> figures;
  /// Measured VRAM less the load log's GPU buffers.
  Count unexplained_gpu_bytes;
  Count requests_running;
  Count requests_waiting;
  std::optional<double> kv_used_pct;
  std::vector<std::string> notes;
};

struct GpuUse {
  std::int64_t index = 0;
  Count memory_bytes;
  std::optional<double> util_pct;
};

struct Process {
  std::int64_t pid = 0;
  std::optional<double> start_time_unix_s;
  Match match = Match::none;
  Text name;
  /// With its secrets removed.
  Text command;
  Text user;
  Kind kind = Kind::compute;
  Text runtime;
  /// The runtimes and GPU libraries that it has loaded, as "llama.cpp" and "Vulkan".
  std::vector<std::string> libraries;
  Text slurm_job;
  std::vector<GpuUse> gpus;
  Count ram_bytes;
  /// 100 is one core.
  std::optional<double> cpu_pct;
  std::optional<Inspection> llm;

  /// Over all its GPUs. Unset if it is on none, or if one does not say.
  Count gpu_memory_bytes() const;
  const GpuUse* use_of(std::int64_t gpu_index) const;
};

struct Bottleneck {
  /// idle, memory, compute, transfer, host or none.
  std::string kind;
  std::string summary;
  /// Whether it rests only on shares of time, for want of profiling counters.
  bool hint = false;
  /// The keys of the readings that it rests on.
  std::vector<std::string> counters;
  std::vector<std::string> suggestions;
};

struct Gpu {
  std::int64_t index = 0;
  Text name;
  Text uuid;
  /// Why it has no readings now.
  Text stale_reason;
  Readings readings;
  /// Any of power, heat and hardware.
  std::optional<std::vector<std::string>> throttled_by;
  /// Whether the snapshot has every process that uses it.
  bool lists_processes = false;

  // Worked out from the above.
  Text health;
  Text health_reason;
  Text workload_class;
  std::optional<Bottleneck> bottleneck;
  /// By Kind's spelling, and "unattributed" for the rest of the used memory.
  std::optional<std::map<std::string, std::int64_t>> memory_bytes_by_kind;
};

struct System {
  Count ram_used_bytes;
  Count ram_total_bytes;
  /// 100 is every core.
  std::optional<double> cpu_pct;
};

struct Snapshot {
  std::optional<double> time_unix_s;
  std::string backend;
  Text source;
  bool simulated = false;
  std::vector<Gpu> gpus;
  std::vector<Process> processes;
  std::optional<System> system;
  std::vector<std::string> warnings;

  /// Each adds it if it is not there yet.
  Gpu& gpu(std::int64_t index);
  Process& process(std::int64_t pid);
  /// Once for each text, and only the first few.
  void warn(const std::string& text);

  const Gpu* find_gpu(std::int64_t index) const;
};

inline constexpr std::int64_t largest_gpu_index = 1023;

/// `gpu` with its identity alone: an old reading is never passed off as a new one.
Gpu stale_copy(const Gpu& gpu, const std::string& reason);

double unix_time_now();
/// "2025-06-13T00:27:52.195Z".
std::string format_time(double unix_s);

}  // namespace memprof::top
