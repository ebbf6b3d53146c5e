#include "hardware/nvml.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "hardware/nvml_library.hpp"

namespace memprof::nvml {

std::string format_uuid(const std::array<unsigned char, 16>& bytes) {
  std::string text = "GPU";
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", bytes[i]);
  }
  return text;
}

std::vector<std::string> throttle_causes(std::uint64_t mask) {
  constexpr std::uint64_t power_cap = 0x4;
  constexpr std::uint64_t thermal = 0x20 | 0x40;
  constexpr std::uint64_t slowdown_or_brake = 0x8 | 0x80;
  std::vector<std::string> causes;
  if ((mask & power_cap) != 0) causes.emplace_back("power");
  if ((mask & thermal) != 0) causes.emplace_back("heat");
  if ((mask & slowdown_or_brake) != 0) causes.emplace_back("hardware");
  return causes;
}

Card::Card(const std::string& uuid) {
  if (library() == nullptr) throw Unavailable("NVML (libnvidia-ml.so.1) is not installed");
  static const nvmlReturn_t started = NVML_CALL(nvmlInit_v2);
  if (started != NVML_SUCCESS) {
    throw Unavailable(fmt::format("NVML did not start (error {})", static_cast<int>(started)));
  }
  const nvmlReturn_t found = NVML_CALL(nvmlDeviceGetHandleByUUID, uuid.c_str(), &handle_);
  if (found != NVML_SUCCESS) {
    throw Unavailable(
        fmt::format("NVML does not know the card {} (error {})", uuid, static_cast<int>(found)));
  }
}

std::optional<Utilization> Card::utilization() const {
  nvmlUtilization_t rates{};
  if (NVML_CALL(nvmlDeviceGetUtilizationRates, handle_, &rates) != NVML_SUCCESS) return {};
  return Utilization{.gpu = 1.0 * rates.gpu, .memory = 1.0 * rates.memory};
}

std::optional<double> Card::power_watts() const {
  unsigned milliwatts = 0;
  if (NVML_CALL(nvmlDeviceGetPowerUsage, handle_, &milliwatts) != NVML_SUCCESS) return {};
  return milliwatts / 1e3;
}

std::optional<double> Card::energy_joules() const {
  unsigned long long millijoules = 0;
  if (NVML_CALL(nvmlDeviceGetTotalEnergyConsumption, handle_, &millijoules) != NVML_SUCCESS) {
    return {};
  }
  return static_cast<double>(millijoules) / 1e3;
}

std::optional<std::vector<std::string>> Card::throttled_by() const {
  unsigned long long mask = 0;
  if (NVML_CALL(nvmlDeviceGetCurrentClocksEventReasons, handle_, &mask) != NVML_SUCCESS &&
      NVML_CALL(nvmlDeviceGetCurrentClocksThrottleReasons, handle_, &mask) != NVML_SUCCESS) {
    return {};
  }
  return throttle_causes(mask);
}

std::optional<std::vector<ProcessMemory>> Card::processes(Clients clients) const {
  constexpr std::array functions = {"nvmlDeviceGetComputeRunningProcesses_v3",
                                    "nvmlDeviceGetMPSComputeRunningProcesses_v3",
                                    "nvmlDeviceGetGraphicsRunningProcesses_v3"};
  std::vector<nvmlProcessInfo_t> found;
  const nvmlReturn_t status = list(found, [&](unsigned* count, auto* items) {
    return call<decltype(nvmlDeviceGetComputeRunningProcesses_v3)>(
        functions[static_cast<std::size_t>(clients)], handle_, count, items);
  });
  if (status != NVML_SUCCESS) return {};
  std::vector<ProcessMemory> result;
  for (const nvmlProcessInfo_t& process : found) {
    result.push_back({.pid = process.pid});
    // All bits set means "not available"; some drivers say 0 inside containers.
    const auto bytes = static_cast<std::int64_t>(process.usedGpuMemory);
    if (bytes > 0) result.back().bytes = bytes;
  }
  return result;
}

std::size_t Card::process_count() const {
  return processes().value_or(std::vector<ProcessMemory>()).size();
}

std::optional<std::int64_t> Card::own_bytes() const {
  const std::vector<ProcessMemory> all = processes().value_or(std::vector<ProcessMemory>());
  for (const ProcessMemory& process : all) {
    if (process.pid == getpid()) return process.bytes;
  }
  // In a container NVML may give the host's pids. A lone process can then only be this one.
  return all.size() == 1 ? all[0].bytes : std::nullopt;
}

std::optional<Card> find_card(const std::string& uuid) {
  try {
    return Card(uuid);
  } catch (const Unavailable&) {
    return std::nullopt;
  }
}

}  // namespace memprof::nvml
