#include "cli/top/assess.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/top/vendors.hpp"
#include "hardware/catalogue.hpp"

namespace memprof::top {
namespace {

using enum Metric;

/// A rise in PCIe replays stays on show for this many samples.
constexpr int warning_samples = 10;

/// An absent reading is NaN, so that no rule that names it holds.
double level(const Readings& readings, Metric metric) { return readings[metric].value_or(NAN); }

/// dcgm-exporter leaves SM activity out by default; the graphics engine then stands in for it.
Metric busy_metric(const Readings& r) { return r[sm_active] ? sm_active : graphics_active; }

bool has_counters(const Readings& r) { return r[dram_active] && r[busy_metric(r)]; }

double busiest_pipe(const Readings& r) {
  return std::max({r[tensor_active].value_or(0), r[fp64_active].value_or(0),
                   r[fp32_active].value_or(0), r[fp16_active].value_or(0)});
}

bool moves_data(const Readings& r) { return level(r, pcie_tx) >= 1e9 || level(r, pcie_rx) >= 1e9; }

const char* class_from_counters(const Readings& r) {
  const double sm = level(r, busy_metric(r));
  const double engine = r[graphics_active].value_or(sm);
  const double dram = level(r, dram_active);
  const double tensor = level(r, tensor_active);
  if (engine < 5 && sm < 5 && dram < 5 && !moves_data(r)) return "idle";
  // Warps that wait for memory count as active, so this comes before any rule on SM activity.
  if (dram >= 60 && dram > busiest_pipe(r)) return "memory-bound";
  if (tensor >= 50 && sm >= 60) return "tensor-heavy";
  if (tensor >= 15 && sm >= 40) return "tensor";
  if (level(r, fp64_active) >= 20 && sm >= 50) return "fp64";
  if (moves_data(r) && sm < 30) return "io";
  if (dram >= 50 && sm < 50) return "memory-bound";
  if (sm >= 80) return "compute-heavy";
  if (sm >= 50) return "compute-active";
  if (dram >= 40) return "memory-active";
  if (engine >= 40 && sm < 25) return "busy-low-sm";
  if (engine < 15 && sm < 15 && dram < 15) return "low";
  return "mixed";
}

const char* class_from_time_shares(const Readings& r) {
  const double gpu = level(r, gpu_util);
  const double memory = level(r, memory_activity);
  if (gpu < 30 && moves_data(r)) return "io";
  if (gpu < 5 && memory < 5) return "idle";
  if (gpu > 60 && gpu > 2 * memory) return "compute-active";
  if (memory > 60) return "memory-active";
  if (gpu < 15 && memory < 15) return "low";
  return "mixed";
}

Bottleneck bottleneck_of(std::string_view kind, const Vendor& vendor) {
  Bottleneck result{.kind = std::string(kind)};
  if (kind == "idle") {
    result.summary = "none, it is idle";
  } else if (kind == "memory") {
    result.summary = "memory bandwidth";
    result.suggestions = {"Batch more sequences: they share each read of the weights.",
                          "Quantise the weights or the KV cache, so that a token reads less.",
                          "Try speculative decoding, which checks several tokens for one read."};
  } else if (kind == "compute") {
    result.summary = "compute";
    result.suggestions = {vendor.precision_hint, "Cache shared prompt prefixes, to prefill less."};
  } else if (kind == "transfer") {
    result.summary = "PCIe transfers";
    result.suggestions = {"Keep every layer and the KV cache on the GPU.",
                          "Copy from pinned memory, and overlap copies with kernels."};
  } else if (kind == "host") {
    result.summary = "too little work reaches the GPU";
    result.suggestions = {
        "Send more requests at once, or larger batches.",
        fmt::format("Look for a busy CPU core; {} cut the cost of launches.", vendor.graphs)};
  } else {
    result.summary = "no single limit stands out";
  }
  return result;
}

const char* limit_of(const Readings& r, std::string_view workload) {
  if (workload == "idle") return "idle";
  if (workload == "io") return "transfer";
  if (!has_counters(r)) {
    if (workload == "memory-active") return "memory";
    if (workload == "compute-active") return "compute";
    return level(r, gpu_util) < 40 ? "host" : "none";
  }
  if (workload == "memory-bound") return "memory";
  if (busiest_pipe(r) >= 50) return "compute";
  return level(r, busy_metric(r)) < 40 && level(r, dram_active) < 40 ? "host" : "none";
}

void derive_total(Readings& r) {
  const double sum = level(r, memory_used) + level(r, memory_free) + level(r, memory_reserved);
  if (!r[memory_total] && !std::isnan(sum)) r.set(memory_total, sum);
}

void derive_readings(Gpu& gpu) {
  Readings& r = gpu.readings;
  const auto set_if_known = [&](Metric metric, double value) {
    if (!std::isnan(value)) r.set(metric, value);
  };
  derive_total(r);
  for (Instance& instance : gpu.instances) derive_total(instance.readings);
  set_if_known(real_util, 0.35 * level(r, sm_active) + 0.35 * level(r, tensor_active) +
                              0.2 * level(r, dram_active) + 0.1 * level(r, graphics_active));
  for (const memprof::Gpu& card : gpu_catalogue()) {
    if (gpu.name != card.name) continue;
    set_if_known(dram_rate, level(r, dram_active) * card.bandwidth_gb_per_s * 1e7);
    set_if_known(tensor_rate, level(r, tensor_active) * card.fp16_tflops * 1e10);
  }
}

/// For a source that does not give the card's own threshold.
double usual_temperature_limit(const Gpu& gpu) {
  const std::string name = gpu.name.value_or("");
  const auto is = [&](const char* model) { return name.find(model) != std::string::npos; };
  if (is("H100") || is("H200")) return 95;
  return is("A100") ? 93 : vendor_of(gpu.vendor).temperature_limit_c;
}

Text why_hot(const Gpu& gpu) {
  const Readings& r = gpu.readings;
  const double usual = usual_temperature_limit(gpu);
  const double limit = r[temperature_limit].value_or(r[temperature_margin] ? NAN : usual);
  const double memory_limit = r[memory_temperature_limit].value_or(
      std::max(usual, vendor_of(gpu.vendor).memory_temperature_limit_c));
  if (level(r, temperature) >= limit) {
    return fmt::format("at {:.0f} C, with a limit of {:.0f} C", level(r, temperature), limit);
  }
  if (level(r, memory_temperature) >= memory_limit) {
    return fmt::format("its memory is at {:.0f} C, with a limit of {:.0f} C",
                       level(r, memory_temperature), memory_limit);
  }
  if (level(r, temperature_margin) <= 0) return "it has reached its temperature limit";
  if (gpu.throttled_by && std::ranges::count(*gpu.throttled_by, "heat") > 0) {
    return "heat is holding its clocks down";
  }
  return {};
}

std::pair<Text, Text> health_of(const Gpu& gpu, bool replays_rise) {
  const Readings& r = gpu.readings;
  if (level(r, remap_failures) > 0) return {"CRIT", "remapping a memory row has failed"};
  if (level(r, uncorrectable_rows) > 0) {
    return {"CRIT", "memory rows were remapped after uncorrectable errors"};
  }
  if (const std::string word = gpu.driver_health.value_or("OK"); word != "OK")
    return {word == "Critical" ? "CRIT" : "WARN", "its driver reports " + word};
  if (replays_rise) return {"WARN", "PCIe replays are rising"};
  if (Text reason = why_hot(gpu)) return {"HOT", std::move(reason)};
  const bool known = r[temperature] || r[memory_temperature] || r[temperature_margin] ||
                     r[pcie_replays] || r[remap_failures] || r[uncorrectable_rows] ||
                     gpu.driver_health;
  return {known ? Text("OK") : Text(), Text()};
}

void set_unexplained(Inspection& llm, Count measured) {
  std::int64_t logged = 0;
  for (const Figure& figure : llm.figures) {
    if (figure.evidence == Evidence::load_log && figure.location == Location::gpu) {
      logged += figure.bytes;
    }
  }
  llm.unexplained_gpu_bytes = measured && logged > 0 ? Count(*measured - logged) : Count();
}

}  // namespace

Text classify(const Readings& readings) {
  if (has_counters(readings)) return class_from_counters(readings);
  if (readings[gpu_util] && readings[memory_activity]) return class_from_time_shares(readings);
  return {};
}

std::optional<Bottleneck> find_bottleneck(const Gpu& gpu) {
  const Readings& r = gpu.readings;
  const Text workload = classify(r);
  if (!workload) return {};
  Bottleneck result = bottleneck_of(limit_of(r, *workload), vendor_of(gpu.vendor));
  result.hint = !has_counters(r);
  std::vector<Metric> counters = {gpu_util, memory_activity};
  if (!result.hint) {
    counters = {dram_active, busy_metric(r), tensor_active};
    for (const Metric pipe : {fp64_active, fp32_active, fp16_active}) {
      if (level(r, pipe) >= 20) counters.push_back(pipe);
    }
  }
  if (result.kind == "transfer") counters.insert(counters.end(), {pcie_rx, pcie_tx});
  for (const Metric metric : counters) {
    if (r[metric]) result.counters.emplace_back(info_of(metric).key);
  }
  if (level(r, memory_used) > 0.95 * level(r, memory_total)) {
    result.suggestions.emplace_back("VRAM is over 95% full: a larger batch may not fit.");
  }
  if (gpu.throttled_by && std::ranges::count(*gpu.throttled_by, "power") > 0) {
    result.suggestions.emplace_back("The power limit is holding its clocks down.");
  }
  return result;
}

void split_memory(Snapshot& snapshot) {
  for (Gpu& gpu : snapshot.gpus) {
    const std::optional<double> used = gpu.readings[memory_used];
    if (!gpu.lists_processes || !used) continue;
    std::map<std::string, std::int64_t> split;
    std::int64_t rest = std::llround(*used);
    for (const Process& process : snapshot.processes) {
      const GpuUse* use = process.use_of(gpu.index);
      const std::int64_t bytes = use != nullptr ? use->memory_bytes.value_or(0) : 0;
      if (bytes > 0) split[spelled(process.kind)] += bytes;
      rest -= bytes;
    }
    // The two are not read at one instant, so processes can add up to a little more.
    split["unattributed"] = std::max<std::int64_t>(rest, 0);
    gpu.memory_bytes_by_kind = std::move(split);
  }
}

bool Assessor::replays_rise(const Gpu& gpu) {
  Replays& seen = replays_[gpu.index];
  const std::optional<double> count = gpu.readings[pcie_replays];
  if (!count) return false;
  const bool rose = seen.count && *count > *seen.count;
  seen = {.count = count,
          .samples_to_warn = rose ? warning_samples : std::max(seen.samples_to_warn - 1, 0)};
  return seen.samples_to_warn > 0;
}

void Assessor::assess(Snapshot& snapshot) {
  for (Gpu& gpu : snapshot.gpus) {
    derive_readings(gpu);
    if (level(gpu.readings, memory_used) > level(gpu.readings, memory_total)) {
      snapshot.warn(fmt::format("GPU {}'s used memory is above its total, so one of them is wrong",
                                gpu.index));
    }
    std::tie(gpu.health, gpu.health_reason) = health_of(gpu, replays_rise(gpu));
    gpu.workload_class = classify(gpu.readings);
    gpu.bottleneck = find_bottleneck(gpu);
  }
  split_memory(snapshot);
  for (Process& process : snapshot.processes) {
    const Count measured = process.gpu_memory_bytes();
    if (process.llm) set_unexplained(*process.llm, measured);
  }
}

}  // namespace memprof::top
