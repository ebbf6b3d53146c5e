#include "cli/top/sources/nvml_card.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "hardware/nvml_library.hpp"

namespace memprof::top {
namespace {

using enum Metric;

struct Counter {
  nvmlGpmMetricId_t id;
  Metric metric;
  double scale = 1;
};

constexpr auto counters = std::to_array<Counter>({
    {NVML_GPM_METRIC_GRAPHICS_UTIL, graphics_active},
    {NVML_GPM_METRIC_SM_UTIL, sm_active},
    {NVML_GPM_METRIC_SM_OCCUPANCY, sm_occupancy},
    {NVML_GPM_METRIC_ANY_TENSOR_UTIL, tensor_active},
    {NVML_GPM_METRIC_DRAM_BW_UTIL, dram_active},
    {NVML_GPM_METRIC_FP64_UTIL, fp64_active},
    {NVML_GPM_METRIC_FP32_UTIL, fp32_active},
    {NVML_GPM_METRIC_FP16_UTIL, fp16_active},
    {NVML_GPM_METRIC_PCIE_TX_PER_SEC, pcie_tx, mib},
    {NVML_GPM_METRIC_PCIE_RX_PER_SEC, pcie_rx, mib},
    {NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, nvlink_tx, mib},
    {NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, nvlink_rx, mib},
});

/// NVML wants over 100 ms between two samples of the counters.
constexpr std::chrono::milliseconds shortest_window(120);

bool ok(nvmlReturn_t status) { return status == NVML_SUCCESS; }

/// `value` is a reference, so that it is read after the call that gave `status`.
template <class T>
void keep(Readings& r, Metric metric, nvmlReturn_t status, const T& value, double scale = 1) {
  if (ok(status)) r.set(metric, static_cast<double>(value) * scale);
}

/// False if the card has gone.
bool read_memory(nvmlDevice_t card, Readings& r) {
  // The first version of this call counts the driver's reserve as used.
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  const nvmlReturn_t status = NVML_CALL(nvmlDeviceGetMemoryInfo_v2, card, &memory);
  keep(r, memory_used, status, memory.used);
  keep(r, memory_total, status, memory.total);
  keep(r, memory_free, status, memory.free);
  keep(r, memory_reserved, status, memory.reserved);
  if (status == NVML_ERROR_FUNCTION_NOT_FOUND) {
    nvmlMemory_t old{};
    const nvmlReturn_t old_status = NVML_CALL(nvmlDeviceGetMemoryInfo, card, &old);
    keep(r, memory_used, old_status, old.used);
    keep(r, memory_total, old_status, old.total);
    keep(r, memory_free, old_status, old.free);
    return old_status != NVML_ERROR_GPU_IS_LOST;
  }
  return ok(status) || status == NVML_ERROR_NOT_SUPPORTED || status == NVML_ERROR_NO_PERMISSION;
}

void read_activity(nvmlDevice_t card, Readings& r) {
  if (const auto shares = nvml::Card(card).utilization()) {
    r.set(gpu_util, shares->gpu);
    r.set(memory_activity, shares->memory);
  }
  unsigned n = 0;
  unsigned period = 0;
  keep(r, encoder, NVML_CALL(nvmlDeviceGetEncoderUtilization, card, &n, &period), n);
  keep(r, decoder, NVML_CALL(nvmlDeviceGetDecoderUtilization, card, &n, &period), n);
  keep(r, sm_clock, NVML_CALL(nvmlDeviceGetClockInfo, card, NVML_CLOCK_SM, &n), n);
  keep(r, memory_clock, NVML_CALL(nvmlDeviceGetClockInfo, card, NVML_CLOCK_MEM, &n), n);
  // Each of these waits for 20 ms, so they are only for a card without counters.
  if (r[pcie_tx] && r[pcie_rx]) return;
  for (const auto& [metric, way] :
       {std::pair(pcie_tx, NVML_PCIE_UTIL_TX_BYTES), std::pair(pcie_rx, NVML_PCIE_UTIL_RX_BYTES)}) {
    keep(r, metric, NVML_CALL(nvmlDeviceGetPcieThroughput, card, way, &n), n, 1e3);
  }
}

void read_power(const nvml::Card& card, Gpu& gpu) {
  Readings& r = gpu.readings;
  unsigned n = 0;
  r.set(power, card.power_watts());
  keep(r, power_limit, NVML_CALL(nvmlDeviceGetEnforcedPowerLimit, card.handle(), &n), n, 1e-3);
  r.set(energy, card.energy_joules());
  if (const auto causes = card.throttled_by()) gpu.throttled_by = *causes;
}

void read_health(nvmlDevice_t card, Readings& r) {
  unsigned n = 0;
  keep(r, temperature, NVML_CALL(nvmlDeviceGetTemperature, card, NVML_TEMPERATURE_GPU, &n), n);
  const auto read_limit = [&](Metric metric, nvmlTemperatureThresholds_t kind) {
    const bool known = ok(NVML_CALL(nvmlDeviceGetTemperatureThreshold, card, kind, &n)) && n > 0;
    if (known && !r[metric]) r.set(metric, n);
  };
  read_limit(temperature_limit, NVML_TEMPERATURE_THRESHOLD_GPU_MAX);
  read_limit(temperature_limit, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN);
  read_limit(memory_temperature_limit, NVML_TEMPERATURE_THRESHOLD_MEM_MAX);
  nvmlMarginTemperature_t margin{.version = nvmlMarginTemperature_v1};
  keep(r, temperature_margin, NVML_CALL(nvmlDeviceGetMarginTemperature, card, &margin),
       margin.marginTemperature);
  nvmlFieldValue_t field{.fieldId = NVML_FI_DEV_MEMORY_TEMP};
  if (ok(NVML_CALL(nvmlDeviceGetFieldValues, card, 1, &field)) &&
      field.valueType != NVML_VALUE_TYPE_DOUBLE) {
    keep(r, memory_temperature, field.nvmlReturn, field.value.uiVal);
  }
  keep(r, fan, NVML_CALL(nvmlDeviceGetFanSpeed, card, &n), n);
  keep(r, pcie_replays, NVML_CALL(nvmlDeviceGetPcieReplayCounter, card, &n), n);
  unsigned corrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  const nvmlReturn_t status =
      NVML_CALL(nvmlDeviceGetRemappedRows, card, &corrected, &n, &pending, &failed);
  keep(r, uncorrectable_rows, status, n);
  keep(r, remap_failures, status, failed);
}

std::pair<Text, Text> name_and_uuid(nvmlDevice_t card) {
  std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE + 1> text{};
  const unsigned room = text.size() - 1;
  std::pair<Text, Text> both;
  if (ok(NVML_CALL(nvmlDeviceGetName, card, text.data(), room))) both.first = text.data();
  if (ok(NVML_CALL(nvmlDeviceGetUUID, card, text.data(), room))) both.second = text.data();
  return both;
}

/// Returns each MIG device with its instance's id. Several may share an instance and its memory.
std::vector<std::pair<nvml::Card, Count>> add_instances(nvmlDevice_t card, Gpu& gpu) {
  std::vector<std::pair<nvml::Card, Count>> devices;
  unsigned count = 0;
  if (!ok(NVML_CALL(nvmlDeviceGetMaxMigDeviceCount, card, &count))) return devices;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device = nullptr;
    unsigned id = 0;
    if (!ok(NVML_CALL(nvmlDeviceGetMigDeviceHandleByIndex, card, index, &device)) ||
        !ok(NVML_CALL(nvmlDeviceGetGpuInstanceId, device, &id))) {
      continue;
    }
    devices.emplace_back(nvml::Card(device), id);
    Instance& instance = gpu.instance(id);
    const auto [name, uuid] = name_and_uuid(device);
    if (name && contains(*name, " MIG ")) instance.profile = after(*name, " MIG ");
    instance.uuid = uuid;
    read_memory(device, instance.readings);
  }
  return devices;
}

void set_shares(nvmlDevice_t card, const Gpu& gpu, Snapshot& snapshot) {
  const auto since_us = static_cast<unsigned long long>((unix_time_now() - 1.5) * 1e6);
  std::vector<nvmlProcessUtilizationSample_t> samples;
  const nvmlReturn_t status = nvml::list(samples, [&](unsigned* count, auto* items) {
    return NVML_CALL(nvmlDeviceGetProcessUtilization, card, items, count, since_us);
  });
  // It lists only the processes that worked, and finds none on an idle card.
  const bool idle = status == NVML_ERROR_NOT_FOUND && gpu.readings[gpu_util] == 0.0;
  if (!ok(status) && !idle) return;
  std::ranges::sort(samples, {}, &nvmlProcessUtilizationSample_t::timeStamp);
  for (Process& process : snapshot.processes) {
    if (process.gpus.back().index != gpu.index) continue;
    process.gpus.back().util_pct = 0;
    for (const nvmlProcessUtilizationSample_t& sample : samples) {
      if (sample.pid == process.pid) process.gpus.back().util_pct = std::min(sample.smUtil, 100U);
    }
  }
}

}  // namespace

void NvmlCard::FreeSample::operator()(nvmlGpmSample_st* sample) const {
  NVML_CALL(nvmlGpmSampleFree, sample);
}

NvmlCard::NvmlCard(nvmlDevice_st* handle) : handle_(handle) {
  std::tie(name_, uuid_) = name_and_uuid(handle);
  if (nvmlPciInfo_t pci{}; ok(NVML_CALL(nvmlDeviceGetPciInfo_v3, handle, &pci)))
    pci_address_ = lower_case(pci.busIdLegacy);
  nvmlGpmSupport_t support{.version = NVML_GPM_SUPPORT_VERSION};
  has_counters_ =
      ok(NVML_CALL(nvmlGpmQueryDeviceSupport, handle, &support)) && support.isSupportedDevice != 0;
}

void NvmlCard::read_counters() {
  const auto now = std::chrono::steady_clock::now();
  if (!has_counters_ || (last_sample_ && now - sampled_at_ < shortest_window)) return;
  counters_ = {};
  nvmlGpmSample_t fresh = nullptr;
  if (!ok(NVML_CALL(nvmlGpmSampleAlloc, &fresh))) return;
  Sample sample(fresh);
  if (!ok(NVML_CALL(nvmlGpmSampleGet, handle_, fresh))) sample.reset();
  nvmlGpmMetricsGet_t request{.version = NVML_GPM_METRICS_GET_VERSION,
                              .numMetrics = counters.size(),
                              .sample1 = last_sample_.get(),
                              .sample2 = sample.get()};
  for (std::size_t i = 0; i < counters.size(); ++i) request.metrics[i].metricId = counters[i].id;
  if (last_sample_ && sample && ok(NVML_CALL(nvmlGpmMetricsGet, &request))) {
    for (std::size_t i = 0; i < counters.size(); ++i) {
      const nvmlGpmMetric_t& result = request.metrics[i];
      keep(counters_, counters[i].metric, result.nvmlReturn, result.value, counters[i].scale);
    }
  }
  last_sample_ = std::move(sample);
  sampled_at_ = std::chrono::steady_clock::now();
}

bool NvmlCard::read(Gpu& gpu) {
  read_counters();
  gpu.readings = counters_;
  if (!read_memory(handle_, gpu.readings)) return false;
  read_activity(handle_, gpu.readings);
  read_power(nvml::Card(handle_), gpu);
  read_health(handle_, gpu.readings);
  return true;
}

void add_card_processes(const nvml::Card& card, Gpu& gpu, Snapshot& snapshot) {
  const auto add = [&](const nvml::Card& device, Count instance, nvml::Clients clients, Kind kind) {
    const auto found = device.processes(clients);
    if (!found) return false;
    for (const nvml::ProcessMemory& use : *found) {
      Process& process = snapshot.process(use.pid);
      // A process that draws and computes is in two lists, with all its memory in each.
      if (process.use_of(gpu.index) != nullptr) continue;
      if (process.gpus.empty()) process.kind = kind;
      process.gpus.push_back({.index = gpu.index, .memory_bytes = use.bytes, .instance = instance});
    }
    return true;
  };
  // Only root may ask a card that is split for its processes.
  auto devices = add_instances(card.handle(), gpu);
  if (devices.empty()) devices.emplace_back(card, Count());
  gpu.lists_processes = true;
  for (const auto& [device, instance] : devices) {
    if (!add(device, instance, nvml::Clients::compute, Kind::compute)) gpu.lists_processes = false;
    add(device, instance, nvml::Clients::mps, Kind::compute);
    add(device, instance, nvml::Clients::graphics, Kind::graphics);
  }
  set_shares(card.handle(), gpu, snapshot);
}

void add_local_processes(Snapshot& snapshot) {
  for (Gpu& gpu : snapshot.gpus) {
    if (const auto card = gpu.uuid ? nvml::find_card(*gpu.uuid) : std::nullopt)
      add_card_processes(*card, gpu, snapshot);
  }
}

std::string nvml_error_text(int code) {
  auto* describe =
      reinterpret_cast<decltype(nvmlErrorString)*>(dlsym(nvml::library(), "nvmlErrorString"));
  return describe != nullptr ? describe(static_cast<nvmlReturn_t>(code))
                             : "error " + std::to_string(code);
}

}  // namespace memprof::top
