#include "analysis/compare.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

using Bytes = std::optional<std::int64_t>;
using Notes = std::set<std::string>;

constexpr std::size_t modules_named = 3;
constexpr std::size_t labels_named = 3;
/// A profile lists this many groups at most, so one that a full list lacks may still exist.
constexpr std::size_t listed_groups = 32;

/// Of the baseline's figure, and more than the gate's own limit.
constexpr double large_improvement = 0.05;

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

bool is_improvement(std::int64_t better_by, std::int64_t base, const GrowthLimit& limit) {
  return static_cast<double>(better_by) >
         std::max(limit.allowed(base), large_improvement * static_cast<double>(base));
}

Bytes users_of(const Run& run) {
  const Memory& m = run.memory;
  if (m.pool_users || !m.kv_pool_tokens || !run.workload) return m.pool_users;
  return *m.kv_pool_tokens / std::max<std::int64_t>(1, run.workload->context);
}

/// The pool takes whatever the rest leaves, so the peak says nothing, and the pool all.
void compare_pools(const Run& base, const Run& next, const GrowthLimit& limit, RunChange& change) {
  const ByteChange pool{
      .name = "pool", .base = pool_bytes(base).value_or(0), .next = pool_bytes(next).value_or(0)};
  change.totals.push_back(pool);
  bool is_worse = static_cast<double>(-pool.growth()) > limit.allowed(pool.base);
  if (const Bytes before = users_of(base), after = users_of(next); before && after) {
    change.users = {.name = "users", .base = *before, .next = *after};
    // A token may take more of the same pool. One user less may be only rounding.
    const auto lost = static_cast<double>(*before - *after);
    is_worse = lost > 0 && (is_worse || (!limit.bytes && lost - 1 > limit.allowed(*before)));
  }
  if (is_worse) change.failures.push_back({.fault = Fault::pool, .figure = pool});
  if (is_improvement(pool.growth(), pool.base, limit)) change.improvement = pool;
}

void compare_memory(const Run& base, const Run& next, const Gate& gate, RunChange& change,
                    Notes& notes) {
  if (!is_whole(base) || !is_whole(next)) return;
  const bool has_pool = pool_bytes(base) && pool_bytes(next);
  if (has_pool) compare_pools(base, next, gate.max_growth, change);
  // The first figure that both have is the nearest to what the code asked for.
  bool is_gated = has_pool;
  const auto add = [&](const char* name, Bytes before, Bytes after,
                       std::optional<GrowthLimit> limit) {
    if ((limit || !is_gated) && before.has_value() != after.has_value())
      notes.insert(
          fmt::format("Only one side of a pair has {} memory, so that is not gated.", name));
    if (!before || !after) return;
    const ByteChange& total =
        change.totals.emplace_back(ByteChange{.name = name, .base = *before, .next = *after});
    if (!std::exchange(is_gated, true)) {
      limit = limit.value_or(gate.max_growth);
      if (is_improvement(-total.growth(), total.base, *limit)) change.improvement = total;
    }
    if (limit && static_cast<double>(total.growth()) > limit->allowed(total.base))
      change.failures.push_back({.fault = Fault::growth, .figure = total});
  };
  // How far the work of threads overlaps is luck. A peak beyond the worst of luck is not.
  std::optional<GrowthLimit> peak_limit;
  if (const auto &before = base.memory.threads, &after = next.memory.threads;
      before && after && !has_pool) {
    add("in_turns", before->in_turns_bytes, after->in_turns_bytes, {});
    const std::int64_t workspaces = next.memory.at_peak.value_or(Split{})[Category::workspace];
    const std::int64_t beyond =
        next.memory.peak_bytes.value_or(0) - workspaces - before->at_once_bytes;
    if (change.failures.empty() && beyond > 0 &&
        static_cast<double>(beyond) > gate.max_growth.allowed(before->at_once_bytes))
      peak_limit = gate.max_growth;
  }
  add("peak", base.memory.peak_bytes, next.memory.peak_bytes, peak_limit);
  add("allocated", base.memory.peak_allocated_bytes, next.memory.peak_allocated_bytes, {});
  // An uncapped rerun reserves freely.
  if (base.status == Status::ok && next.status == Status::ok) {
    add("reserved", base.memory.peak_reserved_bytes, next.memory.peak_reserved_bytes,
        gate.max_reserved_growth);
    if (!change.totals.empty())
      add("footprint", base.memory.footprint_bytes, next.memory.footprint_bytes, {});
  }
  if (gate.max_host_growth && is_gated) {
    if (!base.memory.host_peak_bytes && !next.memory.host_peak_bytes)
      notes.insert("The host's memory was NOT gated in a pair of runs that has no figure for it.");
    add("host", base.memory.host_peak_bytes, next.memory.host_peak_bytes, gate.max_host_growth);
  }
  const bool grew = has_pool ? pool_bytes(next) <= pool_bytes(base)
                             : next.memory.peak_bytes >= base.memory.peak_bytes;
  const int direction = grew ? 1 : -1;
  change.lines = changed_lines(base, next, direction);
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

void check_ram(const Run& run, std::int64_t ram, RunChange& change) {
  const Bytes spare = is_whole(run) ? spare_ram(run, ram) : std::nullopt;
  if (spare >= 0) return;
  change.failures.push_back({.fault = Fault::ram,
                             .figure = {.name = spare ? "host" : "",
                                        .base = ram - system_ram_bytes,
                                        .next = run.memory.host_peak_bytes.value_or(0)}});
}

void check_for_leak(const Run& run, const Gate& gate, RunChange& change, Notes& notes) {
  change.leak = leak_of(run);
  if (!gate.no_leaks) return;
  if (change.leak) change.failures.push_back({.fault = Fault::leak});
  if (!change.leak && !run.stacks && (run.workload || !find_trend(run.timeline)))
    notes.insert("Leaks were NOT gated in a run with too few steps to show one.");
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
        "The runtime differs: {0} {1} in the baseline, {2} now. That alone can move memory{3}.",
        std::string(runtime_key(base.workload.value_or(Workload{}).options)), *before, *now,
        // memprof links one llama.cpp.
        next.placement
            ? ""
            : fmt::format("; --runtime {}@{} repeats the baseline's",
                          std::string(runtime_key(base.workload.value_or(Workload{}).options)),
                          *before)));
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
  const auto labels = [](const Profile& profile) {
    std::vector<std::string> names;
    for (const Run& run : profile.runs | std::views::take(labels_named))
      names.push_back(in_quotes(run.workload ? run.id : run.label));
    return joined(names) + (profile.runs.size() > labels_named ? " and more" : "");
  };
  std::string reason = fmt::format(
      "no run of the new profile has the workload or the label of a baseline run. The baseline has "
      "{}, and the new profile {}",
      labels(base), labels(next));
  if (next.producer == Producer::exec) reason += "; `exec --label` keeps a renamed program's label";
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
    if (pair.next != nullptr && gate.ram_bytes) check_ram(*pair.next, *gate.ram_bytes, change);
    if (pair.next != nullptr) check_for_leak(*pair.next, gate, change, notes);
    result.passed = result.passed && change.failures.empty();
    const bool is_alike =
        pair.base != nullptr && pair.next != nullptr && health(*pair.base) == health(*pair.next);
    result.baseline_is_current =
        result.baseline_is_current && result.passed && is_alike && !change.improvement;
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
