// Stands in for libnvidia-ml.so.1, from which programs learn what cards there are without starting
// CUDA. Its sensors are those of an idle card, and every other call is not supported.
#include <nvml.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

/// The first branch for CUDA 13.
constexpr const char* driver_release = "580.00";

int index_of(nvmlDevice_t device) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(device) - 1);
}

nvmlReturn_t give_text(char* out, unsigned room, const std::string& text) {
  std::snprintf(out, room, "%s", text.c_str());
  return text.size() < room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

template <class Memory>
nvmlReturn_t give_memory(nvmlDevice_t device, Memory* memory) {
  memory->total = card().properties.totalGlobalMem;
  memory->used = used_bytes(index_of(device));
  return answer(&memory->free, memory->total - memory->used);
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() { return NVML_SUCCESS; }
nvmlReturn_t nvmlInitWithFlags(unsigned) { return NVML_SUCCESS; }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t) { return "not supported on the virtual GPU"; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return answer(version, driver_version);
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  return answer(version, driver_version);
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned room) {
  return give_text(version, room, driver_release);
}
nvmlReturn_t nvmlSystemGetNVMLVersion(char* version, unsigned room) {
  return give_text(version, room, std::to_string(driver_version / 1000) + "." + driver_release);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, card().count); }
nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return answer(index, index_of(device));
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= static_cast<unsigned>(card().count)) return NVML_ERROR_INVALID_ARGUMENT;
  return answer(device, reinterpret_cast<nvmlDevice_t>(std::uintptr_t{index} + 1));
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  const char* bus = std::strchr(id, ':');
  if (bus == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  return nvmlDeviceGetHandleByIndex_v2(std::strtoul(bus + 1, nullptr, 16), device);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {.bus = static_cast<unsigned>(index_of(device))};
  return give_text(pci->busId, sizeof pci->busId, "0000" + bus_id_of(index_of(device)));
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t, char* name, unsigned room) {
  return give_text(name, room, card().properties.name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned room) {
  std::snprintf(uuid, room, "GPU-76767676-7676-7676-7676-7676767676%02x",
                properties_of(index_of(device)).uuid.bytes[15]);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t, int* major, int* minor) {
  answer(major, card().properties.major);
  return answer(minor, card().properties.minor);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return give_memory(device, memory);
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  memory->reserved = 0;
  return give_memory(device, memory);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t, nvmlClockType_t clock, unsigned* mhz) {
  return answer(mhz, (clock == NVML_CLOCK_MEM ? card().memory_khz : clock_khz) / 1000);
}

// Scripts log these through torch.cuda, which raises where a card does not answer. The weak ones
// give way to the tests' double, whose card is at work.
[[gnu::weak]] nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* rates) {
  return answer(rates, nvmlUtilization_t{});
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned* celsius) {
  return answer(celsius, 0);
}
[[gnu::weak]] nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned* milliwatts) {
  return answer(milliwatts, 0);
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  return nvmlDeviceGetMaxClockInfo(device, clock, mhz);
}
// As in a container, no process is listed.
[[gnu::weak]] nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t, unsigned* count,
                                                                   nvmlProcessInfo_t*) {
  return answer(count, 0);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t, nvmlDevice_t, nvmlGpuP2PCapsIndex_t kind,
                                    nvmlGpuP2PStatus_t* status) {
  return answer(status, kind != NVML_P2P_CAPS_INDEX_NVLINK || card().linked
                            ? NVML_P2P_STATUS_OK
                            : NVML_P2P_STATUS_NOT_SUPPORTED);
}

// The cards are in one machine, and in no fabric of several.
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t* fabric) {
  return answer(&fabric->state, NVML_GPU_FABRIC_STATE_NOT_SUPPORTED);
}

// The older names, by which some programs look these up.
#undef nvmlInit
#undef nvmlDeviceGetCount
#undef nvmlDeviceGetHandleByIndex
nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

// LibTorch asks while it words an out-of-memory error, and asserts that there is an answer.
#undef nvmlDeviceGetComputeRunningProcesses
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t, unsigned* count,
                                                  nvmlProcessInfo_v1_t*) {
  return answer(count, 0);
}

}  // extern "C"
