#include "recording/snapshot/import.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "base/units.hpp"
#include "memprof/error.hpp"
#include "profile/runs.hpp"
#include "recording/snapshot/history.hpp"

namespace memprof {
namespace {

using Action = HistoryEvent::Action;

constexpr std::size_t most_points = 128;
constexpr std::size_t most_groups = 32;
constexpr std::string_view zip_start = "PK\x03\x04";

/// Plays a device's trace from the state that its end implies.
class Replay {
 public:
  explicit Replay(const DeviceHistory& device) : device_(device), reserved_(device.reserved_bytes) {
    std::unordered_set<std::uintptr_t> touched;
    for (const HistoryEvent& event : device.trace) {
      if (event.action == Action::reserve) reserved_ -= event.bytes;
      if (event.action == Action::release) reserved_ += event.bytes;
      if (event.action != Action::allocate && event.action != Action::free) continue;
      if (touched.insert(event.address).second && event.action == Action::free) allocate(event);
    }
    for (const HistoryEvent& block : device.live) {
      if (!touched.contains(block.address)) allocate(block);
    }
  }

  void play(Run& run, const std::vector<std::string>& lines) {
    bool sound = reserved_ >= ledger_.total_bytes();
    if (reserved_ > 0 && !device_.trace.empty()) {
      run.warnings.push_back(fmt::format(
          "The trace starts midway, with {} reserved. A higher peak before that would not show.",
          format_size(reserved_)));
    }
    std::int64_t peak_reserved = reserved_;
    const std::size_t stride = device_.trace.size() / most_points + 1;
    for (std::size_t i = 0; i < device_.trace.size(); ++i) {
      const HistoryEvent& event = device_.trace[i];
      if (i % stride == 0) {
        const auto elapsed = std::max<std::int64_t>(0, event.time_us - device_.trace[0].time_us);
        run.timeline.push_back(
            {.time_ms = static_cast<double>(elapsed) / 1e3, .peak = ledger_.current()});
      }
      apply(event, run);
      sound = sound && reserved_ >= ledger_.total_bytes();
      peak_reserved = std::max(peak_reserved, reserved_);
      TimelinePoint& point = run.timeline.back();
      if (ledger_.total_bytes() > point.peak.total()) point.peak = ledger_.current();
      point.reserved_bytes = std::max(point.reserved_bytes.value_or(0), reserved_);
    }
    if (!sound)
      run.warnings.emplace_back(
          "This result may be wrong: the snapshot's trace does not lead to its segments.");
    run.memory.peak_bytes = ledger_.peak_bytes();
    run.memory.peak_reserved_bytes = peak_reserved;
    for (const Ledger::Group& group : ledger_.groups_at_peak()) {
      if (run.memory.groups_at_peak.size() == most_groups) break;
      run.memory.groups_at_peak.push_back({.module = lines[group.region],
                                           .bytes = group.amount.bytes,
                                           .tensors = group.amount.blocks});
    }
  }

 private:
  void allocate(const HistoryEvent& event) {
    ledger_.allocate(event.address, event.bytes, {.region = event.line});
  }

  void apply(const HistoryEvent& event, Run& run) {
    switch (event.action) {
      case Action::allocate:
        allocate(event);
        break;
      case Action::free:
        ledger_.free(event.address);
        break;
      case Action::reserve:
        reserved_ += event.bytes;
        break;
      case Action::release:
        reserved_ -= event.bytes;
        break;
      case Action::out_of_memory: {
        const std::int64_t cached = std::max<std::int64_t>(0, reserved_ - ledger_.total_bytes());
        run.status = Status::out_of_memory;
        run.error = "out of memory, on a request of " + format_size(event.bytes);
        run.out_of_memory = {.request_bytes = event.bytes,
                             .cause = event.bytes > cached + event.device_free_bytes
                                          ? Shortage::demand
                                          : Shortage::fragmentation,
                             .live = ledger_.current(),
                             .cached_free_bytes = cached,
                             .device_free_bytes = event.device_free_bytes};
      }
    }
  }

  const DeviceHistory& device_;
  std::int64_t reserved_;
  Ledger ledger_;
};

Run run_of(const std::string& name, const DeviceHistory& device,
           const std::vector<std::string>& lines) {
  Run run{.id = name,
          .label = name,
          .device = {.kind = DeviceKind::cuda, .name = "a GPU that the snapshot does not name"}};
  explain_missing_memory(run, "a snapshot does not say what a tensor is for");
  for (const char* field : {"outside_allocator_bytes", "footprint_bytes", "headroom_bytes"}) {
    run.unavailable[field] = "a snapshot shows neither the card nor the CUDA context";
  }
  run.unavailable["peak_allocated_bytes"] =
      "a trace holds the sizes that were requested, not those of the blocks";
  Replay(device).play(run, lines);
  run.unavailable.erase("peak_bytes");
  run.unavailable.erase("peak_reserved_bytes");
  if (device.trace.empty()) {
    run.memory.peak_allocated_bytes = device.allocated_bytes;
    run.unavailable.erase("peak_allocated_bytes");
    run.warnings.emplace_back(
        "The snapshot has no trace, so its figures are those of one instant. The true peak may be "
        "higher.");
  }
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
    profile.runs.push_back(run_of(name, device, history.lines));
    profile.notes.push_back(fmt::format(
        "When the snapshot was taken, {} had {} reserved and {} allocated. Fragmentation: {} was "
        "free inside "
        "segments that were in use, and the largest free block was {}.",
        name, format_size(device.reserved_bytes), format_size(device.allocated_bytes),
        format_size(device.stranded_bytes), format_size(device.largest_free_block_bytes)));
  }
  return profile;
}

}  // namespace memprof
