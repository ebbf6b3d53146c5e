// The runtime calls whose form differs in CUDA 12. Their names differ too, so one library serves
// both versions, even in one process.
#include <cuda_runtime_api.h>

#include <cstring>

#include "virtual_gpu/card.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

// CUDA 13 dropped eight fields from the structure. Each is put back where it was.
cudaError_t cudaGetDeviceProperties_v2(char* out, int device) {
  cudaDeviceProp p{};
  if (const cudaError_t error = cudaGetDeviceProperties(&p, device)) return error;
  std::size_t copied = 0;
  const auto copy_up_to = [&](std::size_t end) {
    out = static_cast<char*>(mempcpy(out, reinterpret_cast<char*>(&p) + copied, end - copied));
    copied = end;
  };
  // 13's padding differs, so the 8-byte fields that follow a dropped one are aligned again.
  char* const start = out;
  const auto align_at = [&](std::size_t end_of_last, std::size_t next) {
    copy_up_to(end_of_last);
    out += (out - start) % 8;
    copied = next;
  };
  const auto insert = [&](std::size_t before, int value) {
    copy_up_to(before);
    out = static_cast<char*>(mempcpy(out, &value, sizeof value));
  };
#define AT(field) offsetof(cudaDeviceProp, field)
#define AFTER(field) (AT(field) + sizeof p.field)
  insert(AFTER(maxGridSize), clock_khz);
  align_at(AFTER(maxGridSize), AT(totalConstMem));
  insert(AT(multiProcessorCount), 1);          // deviceOverlap
  insert(AFTER(multiProcessorCount), 0);       // kernelExecTimeoutEnabled
  insert(AFTER(canMapHostMemory), 0);          // computeMode
  insert(AFTER(maxTexture1DMipmap), 1 << 28);  // maxTexture1DLinear
  align_at(AFTER(maxSurfaceCubemapLayered), AT(surfaceAlignment));
  insert(AFTER(unifiedAddressing), card().memory_khz);
  align_at(AFTER(localL1CacheSupported), AT(sharedMemPerMultiprocessor));
  insert(AFTER(hostNativeAtomicSupported), 2);  // singleToDoublePrecisionPerfRatio
  insert(AFTER(cooperativeLaunch), 1);          // cooperativeMultiDeviceLaunch
  align_at(AFTER(cooperativeLaunch), AT(sharedMemPerBlockOptin));
  align_at(AFTER(accessPolicyMaxWindowSize), AT(reservedSharedMemPerBlock));
  copy_up_to(AFTER(unifiedFunctionPointers));
#undef AT
#undef AFTER
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                        unsigned long long* id, cudaGraph_t* graph,
                                        const cudaGraphNode_t** dependencies, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

cudaError_t cudaEventElapsedTime_v2(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return cudaEventElapsedTime(ms, start, end);
}

#undef cudaGetDriverEntryPoint
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, 12000, flags, status);
}

}  // extern "C"
