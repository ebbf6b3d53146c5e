#include "cli/top/formats/fdinfo.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

using Regions = std::map<std::string_view, Count>;

/// "12 KiB", "3 MiB", or bytes with no unit.
Count region_bytes(std::string_view value) {
  const Count count = whole_number(before(value, " "));
  const std::string_view unit = trimmed(after(value, " "));
  const std::int64_t scale = unit.empty() ? 1 : unit == "KiB" ? kib : unit == "MiB" ? mib : 0;
  return count && scale > 0 && *count <= largest_size_bytes / scale ? Count(*count * scale)
                                                                    : Count();
}

/// Of the regions that have one of these names, with or without a number.
Count sum_regions(const Regions& regions, std::string_view name, std::string_view other_name) {
  Count sum;
  for (const auto& [region, bytes] : regions) {
    const std::string_view kind = region.substr(0, region.find_first_of("0123456789"));
    if (kind != name && kind != other_name) continue;
    if (!bytes || sum.value_or(0) + *bytes > largest_size_bytes) return {};
    sum = sum.value_or(0) + *bytes;
  }
  return sum;
}

}  // namespace

DrmClient parse_fdinfo(std::string_view text) {
  DrmClient client;
  Regions regions;
  Engines cycles;
  std::map<std::string_view, double> capacities;
  while (!text.empty()) {
    const std::string_view line = trimmed(take_line(text));
    std::string_view key = before(line, ":");
    const auto takes = [&](std::string_view prefix) {
      const bool has = key.starts_with(prefix);
      if (has) key.remove_prefix(prefix.size());
      return has;
    };
    if (!takes("drm-")) continue;
    const std::string_view value = trimmed(after(line, ":"));
    const auto counter = [&] { return number(before(value, " ")).value_or(-1); };
    if (key == "driver") {
      client.driver = value;
    } else if (key == "pdev") {
      client.pci_address = value;
    } else if (key == "client-id") {
      client.id = whole_number(value);
    } else if (takes("resident-")) {
      regions[key] = region_bytes(value);
    } else if (takes("memory-")) {
      // amdgpu's older name for the same figure.
      regions.try_emplace(key, region_bytes(value));
    } else if (takes("engine-capacity-")) {
      capacities[key] = std::max(counter(), 1.0);
    } else if (takes("engine-")) {
      client.engines[std::string(key)].busy = counter();
    } else if (takes("cycles-")) {
      cycles[std::string(key)].busy = counter();
    } else if (takes("total-cycles-")) {
      cycles[std::string(key)].total_cycles = counter();
    }
  }
  client.vram_bytes = sum_regions(regions, "vram", "local");
  client.shared_bytes = sum_regions(regions, "gtt", "system");
  std::erase_if(cycles, [](const auto& at) { return at.second.total_cycles.value_or(-1) < 0; });
  client.engines.merge(cycles);
  std::erase_if(client.engines, [](const auto& at) { return at.second.busy < 0; });
  for (auto& [name, engine] : client.engines) {
    if (capacities.contains(name)) engine.capacity = capacities[name];
  }
  return client;
}

std::map<std::string, double> engine_loads(const Engines& before, Engines& now, double elapsed_s) {
  std::map<std::string, double> loads;
  for (auto& [name, engine] : now) {
    // amdgpu leaves an engine out until the client has used it.
    const auto found = before.find(name);
    const Engine earlier = found != before.end() ? found->second : Engine();
    engine.busy = std::max(engine.busy, earlier.busy);
    const double window =
        engine.total_cycles
            ? *engine.total_cycles - earlier.total_cycles.value_or(*engine.total_cycles)
            : elapsed_s * 1e9;
    if (window > 0)
      loads[name] = 100 * std::min((engine.busy - earlier.busy) / engine.capacity / window, 1.0);
  }
  return loads;
}

}  // namespace memprof::top
