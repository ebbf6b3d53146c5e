#include "cli/top/sources/wsl_sizes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace memprof::top {
namespace {

/// Windows and NVML are not asked at one instant, and do not count quite the same things.
constexpr double windows_slack_bytes = 512 * mib;

struct Found {
  MachineMemory memory;
  /// Whether there was only one adapter and one virtual machine that it could be.
  bool certain = false;
};

/// Windows and NVML have no id in common. Among cards of one name, the nearest in used memory is
/// it.
std::optional<Found> find_machine(const std::vector<WindowsAdapter>& adapters, const Gpu& gpu) {
  const double used = gpu.readings[Metric::memory_used].value_or(0);
  const auto namesakes = std::ranges::count(adapters, gpu.name.value_or(""), &WindowsAdapter::name);
  const auto adapter = std::ranges::min_element(adapters, {}, [&](const WindowsAdapter& at) {
    return std::pair(at.name != gpu.name, std::abs(static_cast<double>(at.used_bytes) - used));
  });
  if (adapter == adapters.end() || adapter->machines.empty()) return {};
  const auto vram_of = [](const auto& machine) { return machine.second.vram_bytes; };
  const MachineMemory largest = std::ranges::max_element(adapter->machines, {}, vram_of)->second;
  // Windows' counters are known to go on counting memory that has been freed.
  if (static_cast<double>(largest.vram_bytes) > used + windows_slack_bytes) return {};
  const auto holders = std::ranges::count_if(adapter->machines, vram_of);
  return Found{largest, namesakes == 1 && holders <= 1};
}

}  // namespace

/// The newest process gets what the others did not have when it came.
void WslSizes::share_out(MachineMemory whole, const std::vector<std::int64_t>& pids, Card& card) {
  const auto is_gone = [&](std::int64_t pid) { return std::ranges::count(pids, pid) == 0; };
  std::erase_if(card.pids, is_gone);
  std::erase_if(card.sizes, [&](const auto& at) { return is_gone(at.first); });
  for (const std::int64_t pid : pids) {
    if (std::ranges::count(card.pids, pid) == 0) card.pids.push_back(pid);
  }
  if (card.pids.empty()) return;
  card.sizes.erase(card.pids.back());
  for (const auto& [pid, size] : card.sizes) {
    whole.vram_bytes -= size.vram_bytes;
    whole.shared_bytes = std::max<std::int64_t>(whole.shared_bytes - size.shared_bytes, 0);
  }
  if (whole.vram_bytes >= 0 && card.sizes.size() + 1 == card.pids.size()) {
    card.sizes[card.pids.back()] = whole;
  } else {
    card.sizes.clear();
  }
}

void WslSizes::assign(const std::vector<WindowsAdapter>& adapters, Snapshot& snapshot) {
  for (const Gpu& gpu : snapshot.gpus) {
    std::vector<std::int64_t> pids;
    std::vector<std::int64_t> drawing;
    for (const Process& process : snapshot.processes) {
      const GpuUse* use = process.use_of(gpu.index);
      if (use != nullptr && !use->memory_bytes)
        (process.kind == Kind::graphics ? drawing : pids).push_back(process.pid);
    }
    const bool alone = pids.size() + drawing.size() == 1;
    // WSL's own display server is often listed, and holds little beside a process that computes.
    if (pids.empty()) pids = drawing;
    if (pids.empty()) {
      cards_.erase(gpu.index);
      continue;
    }
    const std::optional<Found> found = find_machine(adapters, gpu);
    if (!found) {
      snapshot.warn(
          fmt::format("Windows has no usable count of WSL's memory on GPU {}", gpu.index));
      continue;
    }
    Card& card = cards_[gpu.index];
    share_out(found->memory, pids, card);
    if (card.sizes.empty()) {
      snapshot.warn(
          fmt::format("Windows counts WSL's processes on GPU {} as one; start top before them for "
                      "a guess at each",
                      gpu.index));
    }
    for (const auto& [pid, size] : card.sizes) {
      Process& process = snapshot.process(pid);
      GpuUse& use = *std::ranges::find(process.gpus, gpu.index, &GpuUse::index);
      use.memory_bytes = size.vram_bytes;
      use.shared_bytes = size.shared_bytes;
      // One that was found in /proc, and not by NVML, may be on another adapter.
      const bool listed = process.match == Match::none;
      use.host_match = found->certain && alone && listed ? HostMatch::matched : HostMatch::guessed;
    }
  }
}

}  // namespace memprof::top
