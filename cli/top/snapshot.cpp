#include "cli/top/snapshot.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>

namespace memprof::top {

Count Process::gpu_memory_bytes() const {
  if (gpus.empty()) return {};
  std::int64_t sum = 0;
  for (const GpuUse& use : gpus) {
    if (!use.memory_bytes || __builtin_add_overflow(sum, *use.memory_bytes, &sum)) return {};
  }
  return sum;
}

Count Process::shared_memory_bytes() const {
  Count sum;
  for (const GpuUse& use : gpus) {
    if (use.shared_bytes) sum = std::min(sum.value_or(0) + *use.shared_bytes, largest_size_bytes);
  }
  return sum;
}

bool Process::is_guessed() const {
  return match == Match::guessed ||
         std::ranges::count(gpus, std::optional(HostMatch::guessed), &GpuUse::host_match) > 0;
}

bool Process::is_same(const Process& other) const {
  // Start times come from the boot time, which moves when the clock is set.
  constexpr double same_start_s = 2;
  if (pid != other.pid) return false;
  if (!start_time_unix_s || !other.start_time_unix_s) return name == other.name;
  return std::abs(*start_time_unix_s - *other.start_time_unix_s) <= same_start_s;
}

const GpuUse* Process::use_of(std::int64_t gpu_index) const {
  const auto found = std::ranges::find(gpus, gpu_index, &GpuUse::index);
  return found == gpus.end() ? nullptr : &*found;
}

Instance& Gpu::instance(std::int64_t id) {
  const auto place = std::ranges::lower_bound(instances, id, {}, &Instance::id);
  if (place != instances.end() && place->id == id) return *place;
  return *instances.insert(place, {.id = id});
}

Gpu& Snapshot::gpu(std::int64_t index) {
  const auto place = std::ranges::lower_bound(gpus, index, {}, &Gpu::index);
  if (place != gpus.end() && place->index == index) return *place;
  return *gpus.insert(place, {.index = index});
}

Process& Snapshot::process(std::int64_t pid) {
  const auto found = std::ranges::find(processes, pid, &Process::pid);
  return found != processes.end() ? *found : processes.emplace_back(Process{.pid = pid});
}

void Snapshot::warn(const std::string& text) {
  constexpr std::size_t most = 8;
  if (warnings.size() > most || std::ranges::count(warnings, text) > 0) return;
  warnings.push_back(warnings.size() < most ? text : "further warnings are left out");
}

const Gpu* Snapshot::find_gpu(std::int64_t index) const {
  const auto found = std::ranges::find(gpus, index, &Gpu::index);
  return found == gpus.end() ? nullptr : &*found;
}

Gpu stale_copy(const Gpu& gpu, const std::string& reason) {
  return {.index = gpu.index,
          .name = gpu.name,
          .uuid = gpu.uuid,
          .stale_reason = reason,
          .vendor = gpu.vendor,
          .pci_address = gpu.pci_address};
}

double unix_time_now() {
  const auto since = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<double>(since / std::chrono::milliseconds(1)) / 1e3;
}

double steady_time_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::string format_time(double unix_s) {
  const std::int64_t milliseconds = std::llround(std::clamp(unix_s, 0.0, 1e11) * 1e3);
  const std::time_t seconds = milliseconds / 1000;
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T.", gmtime_r(&seconds, &parts));
  return text.data() + std::to_string(1000 + milliseconds % 1000).substr(1) + 'Z';
}

}  // namespace memprof::top
