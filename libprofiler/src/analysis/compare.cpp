#include "analysis/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

using Bytes = std::optional<std::int64_t>;
using Notes = std::set<std::string>;

constexpr std::size_t modules_named = 3;
/// A profile lists this many groups at most, so one that a full list lacks may still exist.
constexpr std::size_t listed_groups = 32;

/// A run that was cut short shows less than it needs, and an uncapped rerun reserves freely.
bool is_whole(const Run& run) {
  return run.status == Status::ok || (run.out_of_memory && run.out_of_memory->rerun_uncapped);
}

/// A program that caught an out-of-memory error may have skipped work, which lowers its peak.
int health(const Run& run) {
  if (run.status == Status::ok) return run.out_of_memory ? 2 : 3;
  return run.status == Status::out_of_memory ? 1 : 0;
}

std::vector<ByteChange> moved_modules(const Memory& base, const Memory& next, int direction) {
  std::map<std::string, std::pair<Bytes, Bytes>> groups;
  const auto name = [](const TensorGroup& g) {
    return g.category == Category::other ? g.module : g.module + " (" + name_of(g.category) + ")";
  };
  for (const TensorGroup& group : base.groups_at_peak) {
    if (!group.module.empty()) groups[name(group)].first = group.bytes;
  }
  for (const TensorGroup& group : next.groups_at_peak) {
    if (!group.module.empty()) groups[name(group)].second = group.bytes;
  }
  const auto absent = [](const Memory& m) {
    return m.groups_at_peak.size() < listed_groups ? 0 : m.groups_at_peak.back().bytes;
  };
  std::vector<ByteChange> moved;
  for (const auto& [module, bytes] : groups) {
    const ByteChange change{.name = module,
                            .base = bytes.first.value_or(absent(base)),
                            .next = bytes.second.value_or(absent(next))};
    if (change.growth() * direction > 0) moved.push_back(change);
  }
  std::ranges::stable_sort(moved, std::greater{},
                           [](const ByteChange& c) { return std::abs(c.growth()); });
  moved.resize(std::min(moved.size(), modules_named));
  return moved;
}

void compare_memory(const Run& base, const Run& next, const Gate& gate, RunChange& change,
                    Notes& notes) {
  if (!is_whole(base) || !is_whole(next)) return;
  const auto add = [&](const char* name, Bytes Memory::* field, bool gated) {
    const Bytes& before = base.memory.*field;
    const Bytes& after = next.memory.*field;
    if (gated && before.has_value() != after.has_value())
      notes.insert(
          fmt::format("Only one side of a pair has {} memory, so that is not gated.", name));
    if (!before || !after) return;
    const ByteChange& total =
        change.totals.emplace_back(ByteChange{.name = name, .base = *before, .next = *after});
    const double allowed = gate.max_growth_bytes
                               ? static_cast<double>(*gate.max_growth_bytes)
                               : gate.max_growth * static_cast<double>(total.base);
    if (gated && static_cast<double>(total.growth()) > allowed)
      change.failures.push_back({.fault = Fault::growth, .figure = total});
  };
  add("peak", &Memory::peak_bytes, true);
  add("allocated", &Memory::peak_allocated_bytes, true);
  if (base.status == Status::ok && next.status == Status::ok) {
    add("reserved", &Memory::peak_reserved_bytes, true);
    if (!change.totals.empty()) add("footprint", &Memory::footprint_bytes, false);
  }
  const int direction = next.memory.peak_bytes >= base.memory.peak_bytes ? 1 : -1;
  if (!base.memory.groups_at_peak.empty() && !next.memory.groups_at_peak.empty()) {
    change.modules = moved_modules(base.memory, next.memory, direction);
  }
  if (!base.memory.at_peak || !next.memory.at_peak) return;
  const Split& before = *base.memory.at_peak;
  const Split& after = *next.memory.at_peak;
  for (const Category category : all_categories) {
    const ByteChange part{
        .name = name_of(category), .base = before[category], .next = after[category]};
    change.categories.push_back(part);
    if (part.growth() * direction > (change.cause ? change.cause->growth() * direction : 0))
      change.cause = part;
  }
}

void compare_times(const Run& base, const Run& next, const Gate& gate, RunChange& change) {
  // Predictions for different hosts say nothing of a change.
  const auto host_of = [](const Run& run) { return std::map(run.time_basis)["host"]; };
  if (!host_of(base).empty() && !host_of(next).empty() && host_of(base) != host_of(next)) return;
  const bool hardware =
      base.device.kind != DeviceKind::virtual_gpu && next.device.kind != DeviceKind::virtual_gpu;
  for (const PhaseResult& phase : base.phases) {
    const PhaseResult* twin = find_phase(next, phase.name);
    if (twin == nullptr || !phase.time || !twin->time) continue;
    TimeChange time{.phase = phase.name, .base = *phase.time, .next = *twin->time};
    if (gate.max_slowdown && hardware && time.base.source == TimeSource::measured &&
        time.next.source == TimeSource::measured) {
      time.verdict = judge_slowdown(time.base.samples_ms, time.next.samples_ms, *gate.max_slowdown);
    }
    if (time.verdict == TimeVerdict::slower)
      change.failures.push_back({.fault = Fault::slowdown, .figure = {.name = phase.name}});
    change.times.push_back(std::move(time));
  }
}

void check_budget(const Run& run, std::int64_t budget, RunChange& change, Notes& notes) {
  const Memory& m = run.memory;
  Bytes footprint = m.footprint_bytes;
  if (run.status == Status::ok && !footprint) {
    footprint = std::max({m.peak_reserved_bytes, m.peak_allocated_bytes, m.peak_bytes});
    if (run.device.kind != DeviceKind::cpu)
      notes.insert(
          "A run has no footprint, so the budget is held against the allocator's memory alone, "
          "without the CUDA context.");
  }
  if (run.status != Status::ok || !footprint) {
    change.failures.push_back({.fault = Fault::budget, .figure = {.base = budget}});
  } else if (*footprint > budget) {
    change.failures.push_back(
        {.fault = Fault::budget,
         .figure = {.name = "footprint", .base = budget, .next = *footprint}});
  }
}

void check_for_leak(const Run& run, const Gate& gate, RunChange& change, Notes& notes) {
  // memprof's own runner makes one request, and so has nothing to leak from.
  const std::optional<Trend> trend = run.workload ? std::nullopt : find_trend(run.timeline);
  if (trend) change.leak = trend->leak;
  if (!gate.no_leaks) return;
  if (change.leak) change.failures.push_back({.fault = Fault::leak});
  if (!trend) notes.insert("Leaks were NOT gated in a run with too few steps to show one.");
}

void note_differences(const Run& base, const Run& next, Notes& notes) {
  if (device_name(base.device) != device_name(next.device)) {
    notes.insert(fmt::format("The devices differ: {} and {}.", device_name(base.device),
                             device_name(next.device)));
  } else if (base.device.kind != DeviceKind::cpu &&
             base.device.capacity_bytes != next.device.capacity_bytes) {
    notes.insert("The card's capacity differs, which can change reserved memory.");
  }
  const auto version = [](const Run& run) {
    return run.workload ? run.workload->options.resolved().runtime_version : std::nullopt;
  };
  if (const auto before = version(base), now = version(next); before && now && before != now) {
    notes.insert(fmt::format(
        "The runtime differs: {0} {1} in the baseline, {2} now. That alone can move memory; "
        "--runtime {0}@{1} repeats the baseline's.",
        std::string(runtime_key(base.workload.value_or(Workload{}).options)), *before, *now));
  } else if (!before && base.engine && next.engine &&
             base.engine->version != next.engine->version && !base.workload) {
    notes.insert(fmt::format(
        "The baseline ran {} {}, and the new profile {} {}. That alone can move memory.",
        base.engine->name, base.engine->version, next.engine->name, next.engine->version));
  }
  const auto lacks = [](const Run& run, const Finding& finding) {
    return std::ranges::count(run.findings, finding.text, &Finding::text) == 0;
  };
  for (const Finding& finding : base.findings) {
    if (!base.workload && lacks(next, finding)) notes.insert("In the baseline: " + finding.text);
  }
  for (const Finding& finding : next.findings) {
    if (!next.workload || lacks(base, finding)) notes.insert("In the new profile: " + finding.text);
  }
}

[[noreturn]] void refuse_nothing(const Profile& base, const Profile& next, bool paired) {
  std::string reason = "no run of the new profile has the workload or the label of a baseline run";
  if (base.model && next.model && base.model->name != next.model->name) {
    reason = fmt::format("the baseline is of {} and the new profile of {}",
                         in_quotes(base.model->name), in_quotes(next.model->name));
  }
  if (paired) reason = "no pair of runs has memory figures on both sides";
  if (base.runs.empty() || next.runs.empty())
    reason = fmt::format("the {} has no runs", base.runs.empty() ? "baseline" : "new profile");
  throw InputError("nothing was compared: " + reason);
}

}  // namespace

Comparison compare(const Profile& base, const Profile& next, const Gate& gate) {
  Comparison result{.gate = gate};
  Notes notes;
  bool paired = false;
  bool compared = false;
  bool timed = false;
  for (const RunPair& pair : pair_runs(base, next, gate.across_devices)) {
    RunChange& change = result.runs.emplace_back(RunChange{.runs = pair});
    if (pair.next == nullptr) change.failures.push_back({.fault = Fault::missing});
    if (pair.base != nullptr && pair.next != nullptr) {
      const bool broke = health(*pair.next) < health(*pair.base);
      if (broke) change.failures.push_back({.fault = Fault::status});
      compare_memory(*pair.base, *pair.next, gate, change, notes);
      compare_times(*pair.base, *pair.next, gate, change);
      const bool had_figures =
          pair.base->memory.peak_bytes || pair.base->memory.peak_reserved_bytes;
      if (!broke && had_figures && pair.base->status == Status::ok && change.totals.empty())
        change.failures.push_back({.fault = Fault::missing});
      note_differences(*pair.base, *pair.next, notes);
      paired = true;
      compared = compared || broke || !change.totals.empty();
      timed = timed || std::ranges::any_of(
                           change.times, [](const TimeChange& t) { return t.verdict.has_value(); });
    }
    if (pair.next != nullptr && gate.budget_bytes)
      check_budget(*pair.next, *gate.budget_bytes, change, notes);
    if (pair.next != nullptr) check_for_leak(*pair.next, gate, change, notes);
    result.passed = result.passed && change.failures.empty();
  }
  if (!compared) refuse_nothing(base, next, paired);
  if (gate.max_slowdown && !timed)
    notes.insert("Time was NOT gated: no phase was measured on hardware on both sides.");
  if (base.missing_runs > 0) notes.insert("The baseline is incomplete.");
  if (base.environment.libtorch != next.environment.libtorch) {
    notes.insert(
        fmt::format("LibTorch differs: {} in the baseline, {} now. That alone can move memory.",
                    base.environment.libtorch.value_or("unknown"),
                    next.environment.libtorch.value_or("unknown")));
  }
  result.notes.assign(notes.begin(), notes.end());
  return result;
}

}  // namespace memprof
