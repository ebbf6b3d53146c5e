// A double for NVML with several cards, for `memprof top`. Even cards are H100s with GPM counters,
// odd ones are T4s without. Card N holds (N + 1) GiB and its processes' memory, and is at 40 + N C.
//
//   NVML_FLEET_GPUS=8        how many cards [2]
//   NVML_FLEET_PIDS=12,34    processes, dealt out to the cards in turn; the Kth holds K * 100 MiB
//   NVML_FLEET_CHURN=FILE    card 0 has one more process, with a new pid at every sample, and the
//                            file grows by a byte
//   NVML_FLEET_MIG=1         card 0 has instances 1 and 2, and only the second lists its processes
//   NVML_FLEET_WSL=1         no process has a size
//   NVML_FLEET_FAULTS=DIR    while DIR/hang exists, calls block; with DIR/lost, card 1 is gone
#include <nvml.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

struct nvmlGpmSample_st {
  unsigned card = 0;
};

namespace {

constexpr unsigned long long mib = 1 << 20;

unsigned card_count() {
  const char* count = std::getenv("NVML_FLEET_GPUS");
  return count != nullptr ? std::strtoul(count, nullptr, 10) : 2;
}

unsigned index_of(nvmlDevice_t card) { return reinterpret_cast<std::uintptr_t>(card) - 1; }
/// The handles of card 0's MIG devices follow those of any card.
constexpr unsigned first_mig_index = 2000;
bool is_mig(nvmlDevice_t card) { return index_of(card) >= first_mig_index; }
bool is_split(nvmlDevice_t card) {
  return index_of(card) == 0 && std::getenv("NVML_FLEET_MIG") != nullptr;
}
bool is_h100(nvmlDevice_t card) { return index_of(card) % 2 == 0; }

bool has_fault(const char* name) {
  const char* folder = std::getenv("NVML_FLEET_FAULTS");
  return folder != nullptr && access((std::string(folder) + '/' + name).c_str(), F_OK) == 0;
}

std::vector<nvmlProcessInfo_t> processes_on(nvmlDevice_t card) {
  std::vector<nvmlProcessInfo_t> found;
  const unsigned cards = card_count();
  char* rest = std::getenv("NVML_FLEET_PIDS");
  for (unsigned place = 0; rest != nullptr && *rest != 0 && cards > 0; ++place) {
    const auto pid = static_cast<unsigned>(std::strtoul(rest, &rest, 10));
    const unsigned index = index_of(card) == first_mig_index + 1 ? 0 : index_of(card);
    if (place % cards == index) found.push_back({pid, (place + 1) * 100 * mib});
    if (*rest != 0) ++rest;
  }
  return found;
}

template <class T>
nvmlReturn_t give(T* place, unsigned long long value) {
  *place = static_cast<T>(value);
  return NVML_SUCCESS;
}

template <class Item>
nvmlReturn_t give_list(const std::vector<Item>& items, unsigned* count, Item* places) {
  const bool fits = items.size() <= *count;
  *count = items.size();
  for (std::size_t i = 0; fits && i < items.size(); ++i) places[i] = items[i];
  return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

nvmlReturn_t nvmlInit_v2() {
  return card_count() > 0 ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t) { return "Driver Not Loaded"; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) { return give(count, card_count()); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* card) {
  *card = reinterpret_cast<nvmlDevice_t>(std::uintptr_t{index} + 1);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* card) {
  const std::string text = uuid;
  if (!text.starts_with("GPU-fleet-")) return NVML_ERROR_NOT_FOUND;
  return nvmlDeviceGetHandleByIndex_v2(std::stoul(text.substr(10)), card);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t card, char* name, unsigned length) {
  std::snprintf(name, length, "%s",
                is_mig(card)    ? "NVIDIA H100 80GB HBM3 MIG 3g.40gb"
                : is_h100(card) ? "NVIDIA H100 80GB HBM3"
                                : "Tesla T4");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t card, char* uuid, unsigned length) {
  std::snprintf(uuid, length, is_mig(card) ? "MIG-fleet-%u" : "GPU-fleet-%u",
                index_of(card) % first_mig_index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t card, unsigned* count) {
  return give(count, is_h100(card) ? 7 : 0);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t card, unsigned index,
                                                 nvmlDevice_t* device) {
  if (!is_split(card) || index > 1) return NVML_ERROR_NOT_FOUND;
  return nvmlDeviceGetHandleByIndex_v2(first_mig_index + index, device);
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  return give(id, index_of(device) - first_mig_index + 1);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t card, nvmlMemory_v2_t* memory) {
  while (has_fault("hang")) usleep(20'000);
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (index_of(card) == 1 && has_fault("lost")) return NVML_ERROR_GPU_IS_LOST;
  memory->total = (is_mig(card) ? 40960 : 81559) * mib;
  memory->reserved = 479 * mib;
  memory->used = (is_mig(card) ? 10 : (index_of(card) + 1) * 1024) * mib;
  for (const nvmlProcessInfo_t& process : processes_on(card)) memory->used += process.usedGpuMemory;
  memory->free = memory->total - memory->reserved - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* rates) {
  // A figure that moves, so that a screen has something to redraw.
  static unsigned calls = 0;
  *rates = {.gpu = 90 + calls++ % 7, .memory = 12};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t card, nvmlTemperatureSensors_t,
                                      unsigned* value) {
  return give(value, 40 + index_of(card));
}

nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t, nvmlTemperatureThresholds_t kind,
                                               unsigned* value) {
  return kind == NVML_TEMPERATURE_THRESHOLD_GPU_MAX ? give(value, 87) : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t card, int, nvmlFieldValue_t* fields) {
  fields->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
  fields->nvmlReturn = is_h100(card) ? give(&fields->value.uiVal, 48) : NVML_ERROR_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned* value) { return give(value, 351'500); }
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t, unsigned* value) {
  return give(value, 700'000);
}
nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t, unsigned*) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t, unsigned* value) {
  return give(value, 3);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t card, unsigned long long* mask) {
  return give(mask, is_h100(card) ? nvmlClocksEventReasonSwPowerCap : nvmlClocksEventReasonNone);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t, nvmlClockType_t type, unsigned* value) {
  return give(value, type == NVML_CLOCK_MEM ? 2619 : 1980);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t, nvmlPcieUtilCounter_t way, unsigned* value) {
  return give(value, way == NVML_PCIE_UTIL_TX_BYTES ? 1000 : 2000);
}

nvmlReturn_t nvmlDeviceGetEncoderUtilization(nvmlDevice_t, unsigned* value, unsigned*) {
  return give(value, 5);
}
nvmlReturn_t nvmlDeviceGetDecoderUtilization(nvmlDevice_t, unsigned* value, unsigned*) {
  return give(value, 6);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t card, unsigned* count,
                                                     nvmlProcessInfo_t* places) {
  if (is_split(card)) return NVML_ERROR_NO_PERMISSION;
  std::vector<nvmlProcessInfo_t> found = processes_on(card);
  for (nvmlProcessInfo_t& process : found) {
    if (std::getenv("NVML_FLEET_WSL") != nullptr) process.usedGpuMemory = NVML_VALUE_NOT_AVAILABLE;
  }
  // Past the kernel's largest pid.
  static unsigned passing_pid = 1U << 23;
  const char* tally = std::getenv("NVML_FLEET_CHURN");
  if (index_of(card) == 0 && tally != nullptr) {
    static off_t samples = 0;
    if (truncate(tally, ++samples) != 0) return NVML_ERROR_UNKNOWN;
    found.push_back({++passing_pid, static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE)});
  }
  return give_list(found, count, places);
}

/// The first process on each card draws as well.
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t card, unsigned* count,
                                                      nvmlProcessInfo_t* places) {
  std::vector<nvmlProcessInfo_t> found = processes_on(card);
  if (!found.empty()) found.resize(1);
  return give_list(found, count, places);
}

/// Only the first process on each card works.
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t card,
                                             nvmlProcessUtilizationSample_t* places,
                                             unsigned* count, unsigned long long) {
  const std::vector<nvmlProcessInfo_t> found = processes_on(card);
  if (found.empty()) return NVML_ERROR_NOT_FOUND;
  return give_list({{.pid = found[0].pid, .timeStamp = 2, .smUtil = 88},
                    {.pid = found[0].pid, .timeStamp = 1, .smUtil = 11}},
                   count, places);
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t card, nvmlGpmSupport_t* support) {
  return give(&support->isSupportedDevice, is_h100(card) ? 1 : 0);
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
  *sample = new nvmlGpmSample_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
  delete sample;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t card, nvmlGpmSample_t sample) {
  return give(&sample->card, index_of(card));
}

/// An LLM's decode: the SMs are full of warps that wait for memory.
nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* request) {
  if (request->sample1 == request->sample2 || request->sample1->card != request->sample2->card) {
    return NVML_ERROR_INVALID_ARGUMENT;
  }
  for (unsigned i = 0; i < request->numMetrics; ++i) {
    nvmlGpmMetric_t& metric = request->metrics[i];
    metric.nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    for (const auto& [id, value] : {std::pair(NVML_GPM_METRIC_GRAPHICS_UTIL, 99),
                                    {NVML_GPM_METRIC_SM_UTIL, 97},
                                    {NVML_GPM_METRIC_ANY_TENSOR_UTIL, 10},
                                    {NVML_GPM_METRIC_DRAM_BW_UTIL, 95},
                                    {NVML_GPM_METRIC_PCIE_TX_PER_SEC, 3},
                                    {NVML_GPM_METRIC_PCIE_RX_PER_SEC, 4}}) {
      if (metric.metricId == id) metric.nvmlReturn = give(&metric.value, value);
    }
  }
  return NVML_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
