#include "exec/gather.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/card_caveats.hpp"
#include "analysis/timing/step_time.hpp"
#include "base/units.hpp"
#include "exec/leavings.hpp"
#include "hardware/context.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::exec {
namespace {

using virtual_gpu::Seat;
using virtual_gpu::Tally;

constexpr const char* not_hooked =
    "the program was not hooked (Python's -I, -E and -S prevent that)";

/// The stretch with the highest peak, and of equals the one with most labels, stands for the whole.
Run merge_stretches(const CardUse& use) {
  const auto rank = [](const Run& run) {
    return std::pair(run.memory.peak_bytes, -run.memory.at_peak.value_or(Split{})[Category::other]);
  };
  const auto best = std::ranges::max_element(use.stretches, {},
                                             [&](const auto& s) { return rank(s.second.runs[0]); });
  Run run = best->second.runs[0];
  for (const auto& [order, profile] : use.stretches) {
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
  drop_findings(run, "unanswered_reads");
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

Run from_seat(const Process& process, const Seat& seat) {
  Run run{.device = {.kind = DeviceKind::cuda, .name = "a GPU"}};
  const bool has_libtorch = process.tally && process.tally->has_libtorch;
  const char* unhooked = !has_libtorch ? "the program ended before its allocations were saved"
                         : process.complete
                             ? "memprof watched PyTorch on another card, or saw nothing of it here"
                             : not_hooked;
  forget_memory(run, process.note.value_or(unhooked));
  run.memory.peak_reserved_bytes = seat.committed.peak;
  if (!has_libtorch) {
    run.memory.peak_bytes = seat.requested.peak;
    run.memory.peak_allocated_bytes = seat.committed.peak;
  }
  if (seat.failed_bytes > 0) run.out_of_memory = {.request_bytes = seat.failed_bytes};
  return run;
}

/// The Python hook lists the reads that it had no answer to, and those that it answered under an
/// empty place. Any others were made where it could not see.
void place_reads(Run& run, const Tally& tally, bool hooked) {
  // llama.cpp sizes every buffer before it computes anything.
  const auto is_llama_cpp = [](const Tally::Place& p) {
    return p.count == 0 || text_of(p.name).starts_with("libggml");
  };
  if (!hooked && std::ranges::all_of(tally.places, is_llama_cpp)) return;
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
  doubt(run, "unanswered_reads",
        "the program read values that the virtual GPU does not compute, most often at " +
            reads[0].place + ".");
}

void warn_of_cut(Run& run, const Subject& subject) {
  std::string text =
      "The figures are only what was reached when memory ran out, and not what it needs. ";
  Figures figures;
  const Memory& m = run.memory;
  // Adam's state has not been made yet, and will be twice what it trains.
  if (run.training && !m.optimizer_state_bytes && m.trainable_weights_bytes &&
      (run.training->optimizer == "AdamW" || run.training->optimizer == "Adam")) {
    text += "Its weights, gradients and optimiser alone will take {bytes}. ";
    figures["bytes"] =
        m.at_peak.value_or(Split{})[Category::weights] + 3 * *m.trainable_weights_bytes;
  }
  text += subject.gpu ? "--rerun" : "On a virtual card (--gpu), --rerun";
  warn(run, "cut_short", text + " finds the whole need, by running the program a second time.",
       figures);
}

/// A program that catches the error only to report it has not done its work: `went_on` is false.
void settle_status(Run& run, bool went_on, const Subject& subject) {
  const Exit& ending = subject.ending;
  went_on = went_on && !subject.never_healthy;
  run.status = Status::ok;
  run.error.reset();
  if (run.out_of_memory && went_on) {
    warn(run, "recovered",
         "The program ran out of memory on a request of {request_bytes}, caught the error and went "
         "on.",
         {{"request_bytes", run.out_of_memory->request_bytes}});
  } else if (run.out_of_memory) {
    fail_for_memory(run);
    if (!run.leak || !run.leak->has_phases) warn_of_cut(run, subject);
  }
  if (run.status == Status::ok && !ending.succeeded()) {
    run.status = Status::failed;
    run.error =
        "the program " + ending.describe() + ", so the figures cover only what it did until then";
  } else if (run.status == Status::ok && subject.never_healthy) {
    run.status = Status::failed;
    run.error = "the server ended before it was healthy";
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

/// What lies outside PyTorch's allocator on a virtual card, and what is assumed of it.
void add_outside(Run& run, const Seat& seat, std::int64_t direct_bytes) {
  Memory& m = run.memory;
  for (std::size_t part = 0; part < seat.driver_bytes.size(); ++part) {
    if (seat.driver_bytes[part] > 0)
      m.outside_parts[virtual_gpu::part_names[part]] = seat.driver_bytes[part];
  }
  if (direct_bytes > 0) m.outside_parts["direct"] = direct_bytes;
  if (m.outside_parts.size() == 1) m.outside_parts.clear();
  m.outside_allocator_bytes = seat.driver_total() + direct_bytes;
  // Its own peak may have come at another time than the card's.
  const std::int64_t others =
      seat.failed_bytes > 0 ? seat.others_bytes
                            : seat.card_peak_bytes - seat.committed.peak - seat.driver_total();
  if (others > 0) m.other_processes_bytes = others;
  const bool is_fitted =
      m.outside_parts.contains("graphs") || m.outside_parts.contains("communication");
  if (is_fitted && run.device.gpu != "h100")
    run.notes.emplace_back(
        "What the driver holds for graphs and for NCCL is derived from other cards.");
  if (seat.cudnn_workspace_bytes > 0) {
    run.notes.push_back(
        fmt::format("cuDNN's workspace is assumed: a copy of a convolution's operands, "
                    "unless their channels come last. Allow {} either way at the peak.",
                    format_size(seat.cudnn_workspace_bytes)));
  }
  if (seat.managed.peak > 0) warn_of_managed_memory(run, seat.managed.peak);
}

void add_times(Run& run, const Gpu& gpu) {
  // Its phases are those of its start, and its steps are replayed from graphs.
  if (fills_card(run)) {
    for (PhaseResult& phase : run.phases) phase.operators.reset();
    run.unavailable["time"] = "a server's steps are not recorded; `memprof run` predicts them";
    return;
  }
  const CardCurves curves = curves_of(gpu);
  time_step(run, curves, typical_host());
  time_recorded_phases(run, curves, typical_host());
  if (find_finding(run, "products_outside") == nullptr) return;
  for (PhaseResult& phase : run.phases) phase.bound.reset();
}

Run run_of(const Process& process, const CardUse& use, const Subject& subject) {
  const Seat seat = use.seat.value_or(Seat{});
  Run run = use.stretches.empty() ? from_seat(process, seat) : merge_stretches(use);
  Memory& m = run.memory;
  const bool cut = !use.stretches.empty() && !process.complete;
  if (cut && !run.out_of_memory) {
    warn(run, "ended_abruptly",
         "The process ended abruptly, so its tensors are known only up to a moment before that.");
  }
  if (process.ended_first && subject.was_healthy) {
    warn(run, "ended_before_healthy",
         "This process had ended before the server was healthy. If it failed, its figures are too "
         "low.");
  }
  if (subject.gpu) put_on_card(run, *subject.gpu);
  run.device.index = subject.gpu_count > 1 ? std::optional(use.card) : std::nullopt;
  bool went_on = subject.ending.succeeded();
  if (const auto& tally = process.tally) {
    std::int64_t beyond =
        std::max<std::int64_t>(0, seat.committed.peak - m.peak_reserved_bytes.value_or(0));
    // The two peaks need not coincide. The hook saw all that lay outside at the end.
    if (subject.gpu && !cut && seat.others_bytes == 0 && fills_card(run))
      beyond = std::max(beyond, m.outside_allocator_bytes.value_or(0) - seat.driver_total());
    // Unless the last figures were lost, that is what the program took with cudaMalloc.
    if (cut) m.peak_reserved_bytes = m.peak_reserved_bytes.value_or(0) + beyond;
    if (subject.gpu) add_outside(run, seat, cut ? 0 : beyond);
    if (!cut && beyond > 0 && !fills_card(run)) {
      warn(run, "outside_allocator",
           "The program took {bytes} or more outside PyTorch's allocator.", {{"bytes", beyond}});
    }
    // PyTorch refuses some requests without asking the card.
    if (seat.failed_bytes > 0 || seat.launches_at_failure > 0)
      went_on = tally->launches > seat.launches_at_failure;
    if (seat.failed_bytes > 0 && !run.out_of_memory && !went_on)
      run.out_of_memory = {.request_bytes = seat.failed_bytes};
    place_reads(run, *tally, std::ranges::any_of(process.devices, [](const auto& device) {
                  const auto& stretches = device.second.stretches;
                  return !stretches.empty() && stretches.begin()->second.producer == Producer::exec;
                }));
  }
  settle_status(run, went_on, subject);
  if (subject.gpu && run.status == Status::ok) add_times(run, *subject.gpu);
  if (run.status != Status::ok) run.step.reset();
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
       : subject.gpu ? "The program allocated nothing on the GPU. It may be built for the "
                       "processor alone, as a CPU-only PyTorch is, or clear LD_PRELOAD."
                     : "No allocation was seen on that GPU" + note + ".");
  settle_status(run, false, subject);
  return run;
}

void add_pool(Run& run, const ServerPool& pool, std::int64_t replicas) {
  if (!fills_card(run) || run.status != Status::ok || pool.context < 1) return;
  Memory& m = run.memory;
  m.kv_pool_bytes = m.kv_cache_bytes;
  m.kv_pool_tokens = pool.tokens;
  m.pool_context = pool.context;
  m.pool_sequences = pool.sequences;
  m.pool_users = replicas * std::min(pool.tokens / pool.context, pool.sequences);
}

void name_runs(std::vector<Run>& runs, const Subject& subject) {
  std::ranges::stable_sort(runs, {}, [](const Run& run) { return run.device.index; });
  for (Run& run : runs) {
    const auto on_card = [&](const Run& other) { return other.device.index == run.device.index; };
    const auto place = std::count_if(runs.data(), &run, on_card);
    run.label = subject.label;
    if (run.device.index) run.label += fmt::format(", GPU {}", *run.device.index);
    if (place > 0) run.label += fmt::format(", process {}", place + 1);
    run.id = run.label;
    const auto sharing = std::ranges::count_if(runs, on_card);
    if (sharing == 1 || subject.gpu != nullptr) continue;
    warn(run, "several_processes",
         "{processes} processes used the GPU, and each is shown as if it had the card alone. If "
         "they ran at once, their footprints add up.",
         {{"processes", sharing}});
  }
}

}  // namespace

Profile gather(const std::filesystem::path& folder, const Subject& subject) {
  Profile profile{.producer = Producer::exec, .environment = {.memprof = MEMPROF_VERSION}};
  std::string note;
  // With data parallelism, each replica has its own.
  std::optional<ServerPool> smallest;
  std::set<std::int64_t> replicas;
  for (const auto& [pid, process] : read_leavings(folder)) {
    if (process.pool) replicas.insert(process.pool->replica);
    if (process.pool && (!smallest || process.pool->tokens < smallest->tokens))
      smallest = process.pool;
    if (process.tally && process.tally->stop_reason[0] != 0)
      throw RunError(text_of(process.tally->stop_reason));
    if (process.devices.empty() && !process.complete)
      note = ": " + process.note.value_or(not_hooked);
    for (const auto& [device, use] : process.devices) {
      if (!use.allocated()) continue;
      profile.runs.push_back(run_of(process, use, subject));
      if (use.stretches.empty()) continue;
      const Profile& first = use.stretches.begin()->second;
      profile.environment.libtorch = first.environment.libtorch;
      profile.environment.cuda = first.environment.cuda;
      for (const std::string& text : first.notes) {
        if (std::ranges::count(profile.notes, text) == 0) profile.notes.push_back(text);
      }
    }
  }
  if (profile.runs.empty()) profile.runs.push_back(idle_run(subject, note));
  for (Run& run : profile.runs)
    add_pool(run, smallest.value_or(ServerPool{}), std::ssize(replicas));
  name_runs(profile.runs, subject);
  return profile;
}

}  // namespace memprof::exec
