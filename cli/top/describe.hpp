// A Snapshot in words and tables. The screen and the text output share these.
#pragma once

#include <span>

#include "cli/render/document.hpp"
#include "cli/top/snapshot.hpp"

namespace memprof::top {

/// "nvml, 2025-06-13 00:27:52 UTC".
std::string describe_origin(const Snapshot& snapshot);
/// "GPU 0 Tesla T4".
std::string gpu_title(const Gpu& gpu);
/// OK, HOT, WARN, CRIT, STALE or N/A.
render::Cell health_cell(const Gpu& gpu);
/// "12.0 GiB of 80.0 GiB (15%)".
std::string describe_memory(const Gpu& gpu, Units units);
/// A line for its shared system memory, and one for each MIG instance.
std::vector<std::string> describe_other_memory(const Gpu& gpu, Units units);
/// "Bottleneck: memory bandwidth (DRAM 95%, SM 97%)".
std::string describe_bottleneck(const Gpu& gpu, Units units);
/// TB/s and TFLOP/s. Empty unless real counters give them.
std::string describe_rates(const Gpu& gpu);
std::string describe_system(const System& system, Units units);
/// Why a table of processes is empty.
std::string describe_no_processes(const Snapshot& snapshot);
const char* label_of(Bucket bucket);
const char* label_of(Evidence evidence);

inline constexpr const char* host_marks_key =
    "Under WSL, VRAM is from Windows' counters: = is matched to the process, and ? is a guess.";

/// With `on_gpu`, VRAM and GPU share are those on that card alone.
Count memory_of(const Process& process, Count on_gpu);
Count shared_of(const Process& process, Count on_gpu);
std::optional<double> share_of(const Process& process, Count on_gpu);
render::Table process_table(std::span<const Process* const> processes, Count on_gpu, Units units);

/// Every reading, the health, the bottleneck and the suggestions.
render::Section describe_gpu(const Gpu& gpu, Units units);
render::Document describe_process(const Process& process, Units units);
/// With `processes_only`, as for --pid, each process is described in full and the GPUs are left
/// out.
render::Document describe_snapshot(const Snapshot& snapshot, bool processes_only, Units units);
render::Document describe_devices(const Snapshot& snapshot, Units units);

}  // namespace memprof::top
