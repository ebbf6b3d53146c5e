// The CUDA runtime's devices and errors.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <utility>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  [[maybe_unused]] static const int checked = runtime_major();
  *count = static_cast<int>(visible_cards().size());
  return *count > 0 ? cudaSuccess : last_error() = cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) { return answer(device, current_device()); }

cudaError_t cudaSetDevice(int device) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  current_device() = device;
  return open_context(device) ? cudaSuccess : last_error() = cudaErrorMemoryAllocation;
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) { return answer(flags, cudaDeviceMapHost); }

cudaError_t cudaDriverGetVersion(int* version) { return answer(version, driver_version); }
cudaError_t cudaRuntimeGetVersion(int* version) {
  return answer(version, runtime_major() == 12 ? 12080 : CUDART_VERSION);
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return answer(can, device != peer);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  return answer(properties, properties_of(visible_cards()[device]));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr id, int device) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  return answer(value, attribute(id, device));
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  if (!is_device(device)) return last_error() = cudaErrorInvalidDevice;
  std::snprintf(text, length, "%s", bus_id_of(visible_cards()[device]).c_str());
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError() { return last_error(); }
cudaError_t cudaGetLastError() { return std::exchange(last_error(), cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "cudaSuccess";
    case cudaErrorMemoryAllocation:
      return "cudaErrorMemoryAllocation";
    case cudaErrorInvalidDevice:
      return "cudaErrorInvalidDevice";
    case cudaErrorInvalidValue:
      return "cudaErrorInvalidValue";
    case cudaErrorStreamCaptureUnsupported:
      return "cudaErrorStreamCaptureUnsupported";
    case cudaErrorNoDevice:
      return "cudaErrorNoDevice";
    default:
      return "cudaErrorUnknown";
  }
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : cudaGetErrorName(error);
}

}  // extern "C"
