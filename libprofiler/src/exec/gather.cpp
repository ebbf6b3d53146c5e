#include "exec/gather.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "analysis/advice.hpp"
#include "analysis/card_caveats.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/tally.hpp"

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;
using virtual_gpu::Tally;

/// What one process left.
struct ProcessFiles {
  std::optional<Tally> tally;
  /// By their order in time.
  std::map<long, Profile> stretches;
  bool complete = false;
  std::string note = "the program was not hooked (Python's -I, -E and -S prevent that)";

  bool used_gpu() const {
    if (tally && (tally->peak_committed_bytes > 0 || tally->failed_bytes > 0)) return true;
    return std::ranges::any_of(stretches, [](const auto& s) {
      return s.second.runs[0].memory.peak_reserved_bytes > 0 || s.second.runs[0].out_of_memory;
    });
  }
};

template <std::size_t size>
std::string text_of(const std::array<char, size>& text) {
  return {text.data(), strnlen(text.data(), size)};
}

std::map<long, ProcessFiles> read_folder(const fs::path& folder) {
  std::map<long, ProcessFiles> processes;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    const long pid = std::strtol(path.filename().c_str(), nullptr, 10);
    if (pid <= 0) continue;
    ProcessFiles& files = processes[pid];
    if (path.extension() == ".done") files.complete = true;
    if (path.extension() == ".note") files.note = read_bytes(path, mib);
    if (path.extension() == ".json") {
      files.stretches[std::strtol(path.stem().extension().c_str() + 1, nullptr, 10)] =
          Profile::load(path);
    }
    if (path.extension() == virtual_gpu::tally_extension) {
      const std::string bytes = read_bytes(path, mib);
      if (bytes.size() == sizeof(Tally))
        std::memcpy(&files.tally.emplace(), bytes.data(), bytes.size());
    }
  }
  return processes;
}

/// The stretch with the highest peak, and of equals the one with most labels, stands for the whole.
Run merge_stretches(const ProcessFiles& files) {
  const auto rank = [](const Run& run) {
    return std::pair(run.memory.peak_bytes, -run.memory.at_peak.value_or(Split{})[Category::other]);
  };
  const auto best = std::ranges::max_element(files.stretches, {},
                                             [&](const auto& s) { return rank(s.second.runs[0]); });
  Run run = best->second.runs[0];
  for (const auto& [order, profile] : files.stretches) {
    const Run& other = profile.runs[0];
    run.memory.peak_allocated_bytes =
        std::max(run.memory.peak_allocated_bytes, other.memory.peak_allocated_bytes);
    run.memory.peak_reserved_bytes =
        std::max(run.memory.peak_reserved_bytes, other.memory.peak_reserved_bytes);
    if (other.out_of_memory) run.out_of_memory = other.out_of_memory;
    for (const PhaseResult& phase : other.phases) {
      if (find_phase(run, phase.name) == nullptr) run.phases.push_back(phase);
    }
    run.unavailable.insert(other.unavailable.begin(), other.unavailable.end());
  }
  // The tally counts those over the whole process.
  drop_findings(run, codes::unanswered_reads);
  const auto& split = run.memory.at_peak;
  if (split && (*split)[Category::other] + (*split)[Category::workspace] == split->total()) {
    forget_split(
        run,
        best->second.producer == Producer::exec
            ? "no torch.nn.Module had its tensors on the GPU at the peak"
            : "no tensor at the peak has a category; memprof's Scope, Phase and tag give them one");
  }
  return run;
}

Run from_tally(const ProcessFiles& files, const Tally& tally) {
  Run run;
  forget_memory(run, tally.has_libtorch ? files.note : "the program does not use LibTorch");
  run.memory.peak_reserved_bytes = tally.peak_committed_bytes;
  if (!tally.has_libtorch) {
    run.memory.peak_bytes = tally.peak_requested_bytes;
    run.memory.peak_allocated_bytes = tally.peak_committed_bytes;
  }
  if (tally.failed_bytes > 0) run.out_of_memory = {.request_bytes = tally.failed_bytes};
  return run;
}

/// The Python hook lists the reads that it had no answer to, and those that it answered under an
/// empty place. Any others were made where it could not see.
void place_reads(Run& run, const Tally& tally, bool hooked) {
  std::vector<ReadBack>& reads = run.unanswered_reads;
  for (const Tally::Place& place : tally.places) {
    if (!hooked && place.count > 0)
      reads.push_back({.place = text_of(place.name), .count = place.count});
  }
  std::int64_t unplaced = tally.read_backs;
  for (const ReadBack& read : reads) unplaced -= read.count;
  if (unplaced > 0)
    reads.push_back({.place = hooked ? "native code" : "other places", .count = unplaced});
  std::erase_if(reads, [](const ReadBack& read) { return read.place.empty(); });
  std::ranges::stable_sort(reads, std::greater{}, &ReadBack::count);
  if (reads.empty()) return;
  doubt(run, codes::unanswered_reads,
        "the program read values that the virtual GPU does not compute, most often at " +
            reads[0].place + ".");
}

void settle_status(Run& run, const ProcessFiles& files, const Exit& ending) {
  // A program that catches the error only to report it has not done its work.
  const bool went_on =
      files.tally ? files.tally->launches > files.tally->launches_at_failure : ending.succeeded();
  run.status = Status::ok;
  run.error.reset();
  if (run.out_of_memory && went_on) {
    warn(run, "recovered",
         "The program ran out of memory on a request of {request_bytes}, caught the error and went "
         "on.",
         {{"request_bytes", run.out_of_memory->request_bytes}});
  } else if (run.out_of_memory) {
    fail_for_memory(run);
    warn(run, "cut_short",
         "The figures end where memory ran out. To see what it needs, rerun with a larger "
         "--gpu-memory.");
  }
  if (run.status == Status::ok && !ending.succeeded()) {
    run.status = Status::failed;
    run.error =
        "the program " + ending.describe() + ", so the figures cover only what it did until then";
  }
}

void put_on_card(Run& run, const Gpu& gpu) {
  run.device = {.kind = DeviceKind::virtual_gpu,
                .name = gpu.name,
                .capacity_bytes = gpu.capacity_bytes,
                .gpu = gpu.key,
                .compute_capability = gpu.compute_capability,
                .multiprocessors = gpu.multiprocessors};
}

Run run_of(const ProcessFiles& files, const Subject& subject) {
  Run run = files.stretches.empty() ? from_tally(files, files.tally.value_or(Tally{}))
                                    : merge_stretches(files);
  Memory& m = run.memory;
  const bool cut = !files.stretches.empty() && !files.complete;
  if (cut && !run.out_of_memory) {
    warn(run, codes::ended_abruptly,
         "The process ended abruptly, so its tensors are known only up to a moment before that.");
  }
  if (subject.gpu) put_on_card(run, *subject.gpu);
  if (const auto& tally = files.tally) {
    const std::int64_t beyond =
        std::max<std::int64_t>(0, tally->peak_committed_bytes - m.peak_reserved_bytes.value_or(0));
    // Unless the last figures were lost, that is what the program took with cudaMalloc.
    if (cut) m.peak_reserved_bytes = m.peak_reserved_bytes.value_or(0) + beyond;
    if (subject.gpu)
      m.outside_allocator_bytes = subject.gpu->outside_allocator_bytes + (cut ? 0 : beyond);
    if (!cut && beyond > 0) {
      warn(run, "outside_allocator",
           "The program took {bytes} or more outside PyTorch's allocator, which is counted with "
           "the CUDA context.",
           {{"bytes", beyond}});
    }
    if (tally->failed_bytes > 0 && !run.out_of_memory &&
        tally->launches == tally->launches_at_failure) {
      run.out_of_memory = {.request_bytes = tally->failed_bytes};
    }
    place_reads(
        run, *tally,
        !files.stretches.empty() && files.stretches.begin()->second.producer == Producer::exec);
  }
  settle_status(run, files, subject.ending);
  finalise(run);
  if (run.status != Status::ok) {
    m.headroom_bytes.reset();
    explain(run, {"headroom_bytes"}, "the program did not finish");
  }
  add_virtual_card_warnings(run);
  return run;
}

Run idle_run(const Subject& subject, const std::string& note) {
  Run run{.device = {.kind = DeviceKind::cuda, .name = "a GPU"}};
  if (subject.gpu) put_on_card(run, *subject.gpu);
  forget_memory(run, "no allocation on the GPU was seen");
  warn(run, "nothing_allocated",
       !subject.ending.succeeded() ? "The program failed before it allocated anything on the GPU."
       : subject.gpu ? "The program allocated nothing on the GPU. It may have a CPU-only "
                       "PyTorch, or clear LD_PRELOAD."
                     : "No allocation through PyTorch was seen on that GPU" + note + ".");
  settle_status(run, {}, subject.ending);
  return run;
}

}  // namespace

Profile gather(const fs::path& folder, const Subject& subject) {
  Profile profile{.producer = Producer::exec, .environment = {.memprof = MEMPROF_VERSION}};
  std::string note;
  for (const auto& [pid, files] : read_folder(folder)) {
    if (files.tally && files.tally->stop_reason[0] != 0)
      throw RunError(text_of(files.tally->stop_reason));
    if (files.stretches.empty()) note = ": " + files.note;
    if (!files.used_gpu()) continue;
    profile.runs.push_back(run_of(files, subject));
    if (files.stretches.empty()) continue;
    const Profile& first = files.stretches.begin()->second;
    profile.environment.libtorch = first.environment.libtorch;
    profile.environment.cuda = first.environment.cuda;
    for (const std::string& text : first.notes) {
      if (std::ranges::count(profile.notes, text) == 0) profile.notes.push_back(text);
    }
  }
  if (profile.runs.empty()) profile.runs.push_back(idle_run(subject, note));
  for (std::size_t i = 0; i < profile.runs.size(); ++i) {
    Run& run = profile.runs[i];
    run.id = run.label =
        i == 0 ? subject.label : fmt::format("{}, process {}", subject.label, i + 1);
    if (profile.runs.size() == 1) continue;
    warn(run, "several_processes",
         "{processes} processes used the GPU, and each is shown as if it had the card alone. If "
         "they ran at once, their footprints add up.",
         {{"processes", std::ssize(profile.runs)}});
  }
  add_advice_without_reruns(profile);
  return profile;
}

}  // namespace memprof::exec
