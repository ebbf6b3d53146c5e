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
/// Under WSL, how a size from Windows' counters was tied to a process.
enum class HostMatch : std::uint8_t { matched, guessed };
enum class Bucket : std::uint8_t { weights, projector, kv_cache, compute, total };
/// Best first.
enum class Evidence : std::uint8_t { load_log, server_api, estimate };
enum class Location : std::uint8_t { gpu, host, any };

constexpr auto spellings(Kind) { return std::array{"llm", "ml", "compute", "graphics", "video"}; }
constexpr auto spellings(Match) { return std::array{"none", "exact", "guessed"}; }
constexpr auto spellings(HostMatch) { return std::array{"matched", "guessed"}; }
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
  /// System memory that is mapped for the GPU.
  Count shared_bytes;
  /// The id of the MIG instance that it runs in.
  Count instance;
  /// Unset where the sizes are the driver's own.
  std::optional<HostMatch> host_match;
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
  /// Over those of its GPUs that say.
  Count shared_memory_bytes() const;
  /// Whether it is a guess that the sizes are this process's.
  bool is_guessed() const;
  /// Whether the two are one process, seen at different times.
  bool is_same(const Process& other) const;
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

/// A part of a card that MIG has split.
struct Instance {
  std::int64_t id = 0;
  /// "3g.40gb".
  Text profile;
  Text uuid;
  /// Those of which is_of_instance holds.
  Readings readings;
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
  /// Whether the snapshot has every process that uses it, of those that we may read.
  bool lists_processes = false;
  /// A key of `vendors`. Snapshots from before this field are all of NVIDIA's cards.
  std::string vendor = "nvidia";
  Text pci_address;
  /// The driver's own verdict, in its words.
  Text driver_health;
  /// In order of id.
  std::vector<Instance> instances;

  // Worked out from the above.
  Text health;
  Text health_reason;
  Text workload_class;
  std::optional<Bottleneck> bottleneck;
  /// By Kind's spelling, and "unattributed" for the rest of the used memory.
  std::optional<std::map<std::string, std::int64_t>> memory_bytes_by_kind;

  /// Adds it if it is not there yet.
  Instance& instance(std::int64_t id);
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
inline constexpr std::int64_t largest_size_bytes = std::int64_t{1} << 50;

/// `gpu` with its identity alone: an old reading is never passed off as a new one.
Gpu stale_copy(const Gpu& gpu, const std::string& reason);

double unix_time_now();
/// For intervals alone.
double steady_time_s();
/// "2025-06-13T00:27:52.195Z".
std::string format_time(double unix_s);

}  // namespace memprof::top
