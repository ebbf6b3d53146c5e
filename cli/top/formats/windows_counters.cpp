#include "cli/top/formats/windows_counters.hpp"

#include <set>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

/// From "pid_8_luid_0x00000000_0x0000C3F2_phys_0".
std::optional<std::uint64_t> luid_of(std::string_view instance) {
  const std::string_view halves = after(instance, "luid_");
  const std::optional<std::uint64_t> high = hex_number(before(halves, "_"));
  const std::optional<std::uint64_t> low = hex_number(before(after(halves, "_"), "_"));
  return high && low ? std::optional(*high << 32 | *low) : std::nullopt;
}

bool add_counter(std::int64_t& sum, std::string_view cell) {
  const Count bytes = whole_number(cell);
  if (!bytes || sum + *bytes > largest_size_bytes) return false;
  sum += *bytes;
  return true;
}

}  // namespace

std::vector<WindowsAdapter> parse_windows_counters(std::string_view text) {
  std::map<std::uint64_t, WindowsAdapter> adapters;
  std::set<std::uint64_t> counted;
  std::set<std::uint64_t> damaged;
  while (!text.empty()) {
    std::vector<std::string> cells = split_at(trimmed(take_line(text)), '|');
    cells.resize(4);
    const auto luid = cells[0] == "name" ? hex_number(cells[1]) : luid_of(cells[1]);
    if (!luid) continue;
    WindowsAdapter& adapter = adapters[*luid];
    if (cells[0] == "name") {
      adapter.name = trimmed(cells[2]);
    } else if (cells[0] == "adapter") {
      (add_counter(adapter.used_bytes, cells[2]) ? counted : damaged).insert(*luid);
    } else if (cells[0] == "machine") {
      const Count pid = whole_number(before(after(cells[1], "pid_"), "_"));
      MachineMemory& machine = adapter.machines[pid.value_or(0)];
      if (!add_counter(machine.vram_bytes, cells[2]) ||
          !add_counter(machine.shared_bytes, cells[3]))
        damaged.insert(*luid);
    }
  }
  std::vector<WindowsAdapter> result;
  for (const std::uint64_t luid : counted) {
    if (!damaged.contains(luid)) result.push_back(adapters[luid]);
  }
  return result;
}

}  // namespace memprof::top
