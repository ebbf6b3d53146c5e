#include "recording/snapshot/import.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/units.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/lines.hpp"
#include "recording/frames.hpp"
#include "recording/snapshot/history.hpp"
#include "recording/summarise.hpp"

namespace memprof {
namespace {

constexpr std::string_view zip_start = "PK\x03\x04";

/// Brings `replay` to the state before the trace, which its end implies. Returns what was reserved.
std::int64_t rewind(const DeviceHistory& device, Replay& replay) {
  using enum Event::Kind;
  std::int64_t reserved_bytes = device.reserved_bytes;
  std::unordered_set<std::uintptr_t> touched;
  for (const Event& event : device.trace) {
    if (event.kind == reserve) reserved_bytes -= event.bytes;
    if (event.kind == release) reserved_bytes += event.bytes;
    if (event.kind != allocate && event.kind != free) continue;
    if (touched.insert(event.address).second && event.kind == free)
      replay.play(
          {.kind = found, .address = event.address, .bytes = event.bytes, .stack = event.stack});
  }
  for (const Event& block : device.live) {
    if (!touched.contains(block.address)) replay.play(block);
  }
  replay.play({.kind = resume, .bytes = reserved_bytes});
  return reserved_bytes;
}

bool is_python(const Frame& frame) {
  return frame.file.ends_with(".py") || (frame.file.starts_with('<') && frame.line > 0) ||
         frame.file.find("ipykernel") != std::string::npos;
}

std::vector<Frame> frames_of(const History& history, StackId stack) {
  const std::vector<std::size_t>& places = history.stacks[stack];
  const bool has_python =
      std::ranges::any_of(places, [&](std::size_t at) { return is_python(history.frames[at]); });
  std::vector<Frame> frames;
  for (const std::size_t at : places) {
    const Frame& raw = history.frames[at];
    std::optional<Frame> frame = is_python(raw) ? python_frame(raw, {}) : native_frame(raw, {});
    if (frame && has_python && !is_python(raw)) {
      // Those with no namespace are the interpreter's.
      if (frame->function.find("::") == std::string::npos) continue;
      frame->own = false;
    }
    if (frame) frames.push_back(std::move(*frame));
  }
  return frames;
}

/// A snapshot has no modules, so its groups are by the line that the stacks are put down to.
void group_by_line(Run& run) {
  constexpr std::size_t lines_listed = 32;
  if (!run.stacks) return;
  run.memory.groups_at_peak.clear();
  const std::vector<SourceLine> lines = by_line(*run.stacks, run.stacks->at_peak);
  for (const SourceLine& line : lines | std::views::take(lines_listed)) {
    run.memory.groups_at_peak.push_back(
        {.module = line.frame == nullptr
                       ? ""
                       : fmt::format("{}:{} {}",
                                     std::filesystem::path(line.frame->file).filename().string(),
                                     line.frame->line, line.frame->function),
         .bytes = line.bytes,
         .tensors = line.tensors});
  }
}

/// A snapshot does not mark steps, and a loop inside a model's call is one over its layers.
void forget_leak_of_layers(Run& run) {
  if (!run.stacks) return;
  const auto is_call = [&](std::int64_t at) {
    return run.stacks->frames[at].function == "_call_impl";
  };
  const auto is_in_layer = [&](const CallStack& stack) {
    return std::ranges::count_if(stack.frames, is_call) > 1;
  };
  if (!std::ranges::all_of(run.stacks->leaking, is_in_layer)) return;
  run.stacks->leaking.clear();
  run.leak.reset();
}

Run run_of(const std::string& name, const DeviceHistory& device, const History& history) {
  Run run{.id = name,
          .label = name,
          .device = {.kind = DeviceKind::cuda, .name = "a GPU that the snapshot does not name"}};
  forget_memory(run, "a snapshot shows neither the card nor the CUDA context");
  forget_split(run, "a snapshot does not say what a tensor is for");
  explain(run, {"peak_allocated_bytes"},
          "a trace holds the sizes that were requested, not those of the blocks");

  Replay replay(Labels::never);
  Recorder& recorder = replay.recorder();
  const auto adds_up = [&] { return recorder.reserved_bytes() >= recorder.ledger().total_bytes(); };
  const std::int64_t reserved_bytes = rewind(device, replay);
  bool sound = adds_up();
  for (const Event& event : device.trace) {
    replay.play(event);
    sound = sound && adds_up();
  }
  run.stacks = describe_stacks(
      summarise(
          recorder, [](NameId) { return ""; }, run),
      {.frames = [&](StackId stack) { return frames_of(history, stack); }, .knows_roles = false});
  group_by_line(run);
  forget_leak_of_layers(run);

  run.memory.expandable_segments = device.expandable;
  if (!sound)
    doubt(run, "inconsistent_trace", "the snapshot's trace does not lead to its segments.");
  if (device.trace.empty()) {
    run.memory.peak_allocated_bytes = device.allocated_bytes;
    run.timeline.clear();
    warn(run, "no_trace",
         "The snapshot has no trace, so its figures are those of one instant. The true peak may be "
         "higher.");
  } else if (reserved_bytes > 0) {
    warn(run, "trace_starts_midway",
         "The trace starts midway, with {reserved_bytes} reserved. A higher peak before that would "
         "not show.",
         {{"reserved_bytes", reserved_bytes}});
  }
  finalise(run);
  return run;
}

}  // namespace

bool is_pickle(std::string_view bytes) {
  return bytes.starts_with('\x80') || bytes.starts_with(zip_start);
}

Profile import_snapshot(std::string_view bytes) {
  if (bytes.starts_with(zip_start)) {
    throw InputError(
        "it is a zip file, as torch.save writes; a snapshot comes from "
        "torch.cuda.memory._dump_snapshot");
  }
  const History history = read_history(bytes);
  if (history.devices.empty())
    throw InputError("the snapshot is empty: it has no segment and no trace");
  Profile profile{.producer = Producer::imported, .environment = {.memprof = MEMPROF_VERSION}};
  for (const auto& [index, device] : history.devices) {
    const std::string name = fmt::format("cuda:{}", index);
    profile.runs.push_back(run_of(name, device, history));
    profile.runs.back().notes.push_back(fmt::format(
        "When the snapshot was taken, {} had {} reserved and {} allocated. Fragmentation: {} was "
        "free inside "
        "segments that were in use, and the largest free block was {}.",
        name, format_size(device.reserved_bytes), format_size(device.allocated_bytes),
        format_size(device.stranded_bytes), format_size(device.largest_free_block_bytes)));
  }
  return profile;
}

}  // namespace memprof
