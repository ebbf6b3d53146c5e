#include "cli/top/compare.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>

#include "cli/top/assess.hpp"
#include "cli/top/describe.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

using render::Paragraph;
using render::Tone;

struct Change {
  std::string bucket;
  std::string evidence;
  std::string location;
  std::string label;
  Count base;
  Count next;

  Count delta() const { return base && next ? Count(*next - *base) : Count(); }
};

template <class T>
OrderedJson or_null(const std::optional<T>& value) {
  return value ? OrderedJson(*value) : OrderedJson();
}

OrderedJson to_json(const std::vector<Change>& changes) {
  OrderedJson list = OrderedJson::array();
  for (const Change& change : changes) {
    OrderedJson& item = list.emplace_back();
    item["bucket"] = change.bucket;
    item["evidence"] = change.evidence;
    item["location"] = change.location;
    item["base_bytes"] = or_null(change.base);
    item["new_bytes"] = or_null(change.next);
    item["change_bytes"] = or_null(change.delta());
  }
  return list;
}

render::Table to_table(const std::vector<Change>& changes, Units units) {
  render::Table table{.columns = {{"Memory", render::Align::left}, {"Base"}, {"New"}, {"Change"}}};
  for (const Change& change : changes) {
    const Count delta = change.delta();
    table.rows.push_back({{change.label},
                          {format_bytes(change.base, units)},
                          {format_bytes(change.next, units)},
                          {.text = (delta > 0 ? "+" : "") + format_bytes(delta, units),
                           .tone = delta.value_or(0) == 0 ? Tone::plain : Tone::strong}});
  }
  return table;
}

void add_shared(std::vector<Change>& changes, Count base, Count next) {
  if (base || next)
    changes.push_back({"shared", "measured", "host", "Shared system memory", base, next});
}

std::vector<Change> gpu_changes(const Gpu& base, const Gpu& next) {
  const auto used = [](const Gpu& gpu, Metric metric = Metric::memory_used) {
    const std::optional<double> bytes = gpu.readings[metric];
    return bytes ? Count(std::llround(*bytes)) : Count();
  };
  std::vector<Change> changes = {{"used", "measured", "gpu", "Used", used(base), used(next)}};
  std::map<std::string, std::pair<std::int64_t, std::int64_t>> kinds;
  if (base.memory_bytes_by_kind && next.memory_bytes_by_kind) {
    for (const auto& [kind, bytes] : *base.memory_bytes_by_kind) kinds[kind].first = bytes;
    for (const auto& [kind, bytes] : *next.memory_bytes_by_kind) kinds[kind].second = bytes;
  }
  for (const auto& [kind, bytes] : kinds) {
    changes.push_back({kind, "measured", "gpu", "  " + kind, bytes.first, bytes.second});
  }
  add_shared(changes, used(base, Metric::shared_used), used(next, Metric::shared_used));
  return changes;
}

/// A figure is compared only with one of the same evidence. `absent` is a null process's VRAM.
std::vector<Change> process_changes(const Process* base, const Process* next, Count absent) {
  const auto vram = [&](const Process* at) {
    return at != nullptr ? at->gpu_memory_bytes() : absent;
  };
  const auto ram = [](const Process* at) { return at != nullptr ? at->ram_bytes : Count(); };
  const auto shared = [](const Process* at) {
    return at != nullptr ? at->shared_memory_bytes() : Count();
  };
  const bool guessed =
      (base != nullptr && base->is_guessed()) || (next != nullptr && next->is_guessed());
  std::vector<Change> changes = {
      {"process", "measured", "gpu", guessed ? "VRAM, by guess" : "VRAM, measured", vram(base),
       vram(next)},
      {"process", "measured", "host", "RAM, measured", ram(base), ram(next)}};
  add_shared(changes, shared(base), shared(next));
  std::map<std::tuple<Bucket, Evidence, Location>, std::pair<Count, Count>> figures;
  for (const Process* process : {base, next}) {
    if (process == nullptr || !process->llm) continue;
    for (const Figure& figure : process->llm->figures) {
      auto& [old_bytes, new_bytes] = figures[{figure.bucket, figure.evidence, figure.location}];
      (process == base ? old_bytes : new_bytes) = figure.bytes;
      if (figure.location != Location::gpu) continue;
      if (base == nullptr) old_bytes = absent;
      if (next == nullptr) new_bytes = absent;
    }
  }
  for (const auto& [key, bytes] : figures) {
    const auto [bucket, evidence, location] = key;
    constexpr std::array places = {" on GPU, ", " on host, ", ", "};
    changes.push_back({spelled(bucket), spelled(evidence), spelled(location),
                       std::string(label_of(bucket)) + places[static_cast<std::size_t>(location)] +
                           label_of(evidence),
                       bytes.first, bytes.second});
  }
  return changes;
}

/// Whether the limits apply to a card. NVIDIA's always count. Another vendor's does not where its
/// driver gives no used memory, or where `other` did not look at that vendor, as older ones do not.
bool is_gated(const Gpu& gpu, const Snapshot& other) {
  return gpu.vendor == "nvidia" || ((gpu.stale_reason || gpu.readings[Metric::memory_used]) &&
                                    std::ranges::count(other.gpus, gpu.vendor, &Gpu::vendor) > 0);
}

/// Whether `snapshot` would have listed `process`, had it been on its GPUs then.
bool would_list(const Snapshot& snapshot, const Process& process) {
  return !process.gpus.empty() && std::ranges::all_of(process.gpus, [&](const GpuUse& use) {
    const Gpu* gpu = snapshot.find_gpu(use.index);
    return gpu != nullptr && gpu->lists_processes;
  });
}

Snapshot load(const Json& json, const std::string& which) {
  try {
    Snapshot snapshot = read_snapshot(json);
    split_memory(snapshot);
    return snapshot;
  } catch (const InputError& error) {
    throw InputError("the " + which + " snapshot cannot be read: " + error.what());
  }
}

class Comparer {
 public:
  Comparer(SnapshotComparison& result, Units units) : result_(result), units_(units) {}

  void add_gpus(const Snapshot& base, const Snapshot& next) {
    std::set<std::int64_t> indices;
    for (const Gpu& gpu : base.gpus) indices.insert(gpu.index);
    for (const Gpu& gpu : next.gpus) indices.insert(gpu.index);
    if (!base.gpus.empty() && !next.gpus.empty() &&
        indices.size() == base.gpus.size() + next.gpus.size()) {
      throw InputError("the snapshots have no GPU in common");
    }
    const Gpu absent;
    for (const std::int64_t index : indices) {
      const Gpu* old_gpu = base.find_gpu(index);
      const Gpu* new_gpu = next.find_gpu(index);
      const Gpu& either = new_gpu != nullptr ? *new_gpu : *old_gpu;
      add_gpu(old_gpu != nullptr ? *old_gpu : absent, new_gpu != nullptr ? *new_gpu : absent,
              either, is_gated(either, new_gpu != nullptr ? base : next));
    }
  }

  void add_processes(const Snapshot& base, const Snapshot& next) {
    const auto partner = [](const Process& process, const Snapshot& other) -> const Process* {
      const auto found = std::ranges::find_if(
          other.processes, [&](const Process& at) { return at.is_same(process); });
      return found == other.processes.end() ? nullptr : &*found;
    };
    for (const Process& process : base.processes) {
      add_process(process, &process, partner(process, next), would_list(next, process));
    }
    for (const Process& process : next.processes) {
      if (partner(process, base) == nullptr)
        add_process(process, nullptr, &process, would_list(base, process));
    }
    if (unchanged_ > 0) {
      result_.document.push_back({Paragraph{"Processes that did not move (RAM within 16 MiB):  " +
                                            std::to_string(unchanged_) + '.'}});
    }
  }

 private:
  void add_gpu(const Gpu& base, const Gpu& next, const Gpu& either, bool gated) {
    const auto differ = [](const Text& a, const Text& b) { return a && b && a != b; };
    if (differ(base.uuid, next.uuid) || differ(base.name, next.name)) {
      throw InputError("the snapshots are of different cards: " + gpu_title(base) + " (" +
                       base.uuid.value_or("no UUID") + ") and " + gpu_title(next) + " (" +
                       next.uuid.value_or("no UUID") + ')');
    }
    const std::vector<Change> changes = gpu_changes(base, next);
    const bool first = gated && !std::exchange(any_gated_, true);
    const auto raise = [&](Count& largest, Count value) {
      if (gated) largest = value && (first || largest) ? std::max(largest, value) : Count();
    };
    raise(result_.largest_growth_bytes, changes[0].delta());
    raise(result_.largest_used_bytes, changes[0].next);
    result_.document.push_back(
        {Paragraph{gpu_title(either), Tone::strong}, to_table(changes, units_)});
    if (!gated) {
      result_.document.back().emplace_back(render::remark(
          "--budget and --max-growth pass this GPU over: a snapshot has no used memory for it."));
    }
    OrderedJson& item = result_.json["gpus"].emplace_back();
    item["index"] = either.index;
    item["name"] = or_null(either.name);
    item["changes"] = to_json(changes);
  }

  void add_process(const Process& either, const Process* base, const Process* next,
                   bool absence_is_known) {
    const std::vector<Change> changes =
        process_changes(base, next, absence_is_known ? Count(0) : Count());
    std::string status = "running";
    if (base == nullptr || next == nullptr) {
      status = !absence_is_known ? "unpaired" : base == nullptr ? "appeared" : "gone";
    }
    OrderedJson& item = result_.json["processes"].emplace_back();
    item["pid"] = either.pid;
    item["start_time_unix_s"] = or_null(either.start_time_unix_s);
    item["name"] = or_null(either.name);
    item["status"] = status;
    item["size_is_guessed"] = either.is_guessed() || (next != nullptr && next->is_guessed());
    item["changes"] = to_json(changes);
    // A process's RAM never stands still.
    const bool moved = std::ranges::any_of(changes, [&](const Change& change) {
      return &change == &changes[1] ? std::abs(change.delta().value_or(0)) >= 16 * mib
                                    : change.base != change.next;
    });
    if (!moved && status == "running") {
      ++unchanged_;
      return;
    }
    result_.document.push_back(
        {Paragraph{"Process " + std::to_string(either.pid) +
                       (either.name ? ' ' + *either.name : "") + ": " + status,
                   Tone::strong},
         to_table(changes, units_)});
  }

  SnapshotComparison& result_;
  Units units_;
  int unchanged_ = 0;
  bool any_gated_ = false;
};

}  // namespace

SnapshotComparison compare_snapshots(const Json& base, const Json& next, Units units) {
  const Snapshot before = load(base, "base");
  const Snapshot after = load(next, "new");
  if (before.simulated != after.simulated) {
    throw InputError("one snapshot is simulated and the other is not");
  }
  SnapshotComparison result;
  result.json["format"] = "memprof.snapshot_comparison";
  result.json["version"] = 1;
  result.json["simulated"] = after.simulated;
  result.json["base_time_unix_s"] = or_null(before.time_unix_s);
  result.json["new_time_unix_s"] = or_null(after.time_unix_s);
  result.json["gpus"] = OrderedJson::array();
  result.json["processes"] = OrderedJson::array();
  result.document.push_back(
      {Paragraph{"Base: " + describe_origin(before)}, Paragraph{"New: " + describe_origin(after)}});
  if (after.simulated) {
    result.document[0].emplace_back(
        Paragraph{"SIMULATED: no figure here is from hardware.", Tone::warning});
  }
  Comparer comparer(result, units);
  comparer.add_gpus(before, after);
  comparer.add_processes(before, after);
  return result;
}

}  // namespace memprof::top
