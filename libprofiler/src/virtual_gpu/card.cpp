#include "virtual_gpu/card.hpp"

#include <cuda.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::virtual_gpu {
namespace {

// From the CUDA C++ Programming Guide's table of limits by compute capability.
void set_limits(cudaDeviceProp& p) {
  const int capability = p.major * 10 + p.minor;
  const bool turing = capability == 75;
  const bool data_centre = capability == 80 || p.major == 9 || p.major == 10;
  std::size_t shared_kib = turing ? 64 : 100;
  if (data_centre) shared_kib = capability == 80 ? 164 : 228;

  p.sharedMemPerMultiprocessor = shared_kib * 1024;
  p.reservedSharedMemPerBlock = turing ? 0 : 1024;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor - p.reservedSharedMemPerBlock;
  p.sharedMemPerBlock = 49152;
  p.maxThreadsPerMultiProcessor = turing ? 1024 : 1536;
  if (data_centre) p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = data_centre ? 32 : 16;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 2147483647;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.totalConstMem = 65536;
  p.memPitch = 2147483647;
  p.textureAlignment = 512;
  p.l2CacheSize = 4 << 20;
  p.unifiedAddressing = p.concurrentKernels = p.cooperativeLaunch = p.canMapHostMemory = 1;
}

Card read_card() {
  const char* text = std::getenv(card_variable);
  std::istringstream in(text != nullptr ? text : "");
  Card result{};
  cudaDeviceProp& p = result.properties;
  char mark = 0;
  std::string name;
  in >> p.major >> mark >> p.minor >> mark >> p.multiProcessorCount >> mark >> p.totalGlobalMem >>
      mark >> result.outside_bytes >> mark;
  if (!std::getline(in, name, ';')) {
    stop(std::string(card_variable) + " must be MAJOR.MINOR,SMS,CAPACITY,OUTSIDE,NAME");
  }
  double gb_per_s = 0;
  in >> gb_per_s;
  // Programs multiply the two, with two transfers a cycle, so any width will do.
  p.memoryBusWidth = 4096;
  result.memory_khz = static_cast<int>(gb_per_s * 1e6 * 8 / 2 / p.memoryBusWidth);
  name.copy(p.name, sizeof p.name - 1);
  std::fill(std::begin(p.uuid.bytes), std::end(p.uuid.bytes), 'v');
  set_limits(p);
  const char* count = std::getenv(count_variable);
  result.count = count != nullptr ? static_cast<int>(std::strtol(count, nullptr, 10)) : 1;
  return result;
}

}  // namespace

Card& card() {
  static Card instance = read_card();
  return instance;
}

int binary_architecture() {
  const cudaDeviceProp& p = card().properties;
  for (const int built : {120, 100, 90, 86, 80}) {
    if (built <= p.major * 10 + p.minor) return built;
  }
  return 75;
}

// The runtime and the driver number their attributes alike.
int attribute(int id) {
  const cudaDeviceProp& p = card().properties;
  switch (id) {
    case cudaDevAttrMaxThreadsPerBlock:
      return p.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY:
    case cudaDevAttrMaxBlockDimZ:
      return p.maxThreadsDim[id - cudaDevAttrMaxBlockDimX];
    case cudaDevAttrMaxGridDimX:
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ:
      return p.maxGridSize[id - cudaDevAttrMaxGridDimX];
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(p.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(p.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(p.sharedMemPerMultiprocessor);
    case cudaDevAttrReservedSharedMemoryPerBlock:
      return static_cast<int>(p.reservedSharedMemPerBlock);
    case cudaDevAttrWarpSize:
      return p.warpSize;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor:
      return p.regsPerMultiprocessor;
    case cudaDevAttrMultiProcessorCount:
      return p.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor:
      return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrComputeCapabilityMajor:
      return p.major;
    case cudaDevAttrComputeCapabilityMinor:
      return p.minor;
    case cudaDevAttrMemoryClockRate:
      return card().memory_khz;
    case cudaDevAttrGlobalMemoryBusWidth:
      return p.memoryBusWidth;
    case cudaDevAttrL2CacheSize:
      return p.l2CacheSize;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrCooperativeLaunch:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
      return 0;
    default:
      unsupported(("device attribute " + std::to_string(id)).c_str());
  }
}

}  // namespace memprof::virtual_gpu
