// A double for NVML, with the virtual GPU as its one card. It draws 100 W.
//
//   NVML_DOUBLE=busy        throttled by heat, and shared with another process
//   NVML_DOUBLE=container   gives the host's pid for this process
//   NVML_DOUBLE=busy,container
#include <cuda_runtime_api.h>
#include <nvml.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <string_view>

namespace {

/// What the driver holds that CUDA's own figure for free memory does not show.
constexpr unsigned long long hidden_bytes = 10 << 20;

bool mode_is(std::string_view mode) {
  const char* chosen = std::getenv("NVML_DOUBLE");
  return chosen != nullptr && std::string_view(chosen).find(mode) != std::string_view::npos;
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  nvmlDeviceGetHandleByIndex_v2(0, device);
  const bool known = std::string_view(uuid) == "GPU-76767676-7676-7676-7676-767676767676";
  return known ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* rates) {
  *rates = {.gpu = 97, .memory = 12};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t, unsigned* milliwatts) {
  *milliwatts = 100'000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t, unsigned long long* millijoules) {
  *millijoules =
      100 * (std::chrono::steady_clock::now().time_since_epoch() / std::chrono::milliseconds(1));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t, unsigned long long* mask) {
  *mask = mode_is("busy") ? nvmlClocksEventReasonSwThermalSlowdown : nvmlClocksEventReasonGpuIdle;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  *count = 0;
  if (mode_is("busy")) processes[(*count)++] = {.pid = 1, .usedGpuMemory = 1 << 30};
  processes[(*count)++] = {.pid = getpid() + (mode_is("container") ? 1000U : 0U),
                           .usedGpuMemory = total_bytes - free_bytes + hidden_bytes};
  return NVML_SUCCESS;
}

}  // extern "C"
