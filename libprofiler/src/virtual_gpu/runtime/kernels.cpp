// What the CUDA runtime says of kernels, and their launches.
#include <cuda_runtime_api.h>

#include <cstring>
#include <span>

#include "virtual_gpu/card.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

struct CallConfiguration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
constinit thread_local CallConfiguration next_call;

cudaError_t launch_on(cudaStream_t stream) {
  launching_stream() = stream;
  return static_cast<cudaError_t>(launch_kernel());
}

}  // namespace

extern "C" {

cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_on(stream);
}
cudaError_t cudaLaunchCooperativeKernel(const void*, dim3, dim3, void**, size_t,
                                        cudaStream_t stream) {
  return launch_on(stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void*, void**) {
  return launch_on(launch->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  // The fields after these differ between versions.
  std::memset(attributes, 0, offsetof(cudaFuncAttributes, nonPortableClusterSizeAllowed));
  attributes->maxThreadsPerBlock = card().properties.maxThreadsPerBlock;
  attributes->maxDynamicSharedSizeBytes = static_cast<int>(card().properties.sharedMemPerBlock);
  attributes->numRegs = 32;
  attributes->binaryVersion = attributes->ptxVersion = binary_architecture();
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t shared_bytes) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return answer(blocks, resident_blocks(threads, shared_bytes));
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void*,
                                           const cudaLaunchConfig_t* launch) {
  unsigned blocks = 1;
  for (const cudaLaunchAttribute& given : std::span(launch->attrs, launch->numAttrs)) {
    const auto& size = given.val.clusterDim;
    if (given.id == cudaLaunchAttributeClusterDimension) blocks = size.x * size.y * size.z;
  }
  return answer(clusters, card().properties.multiProcessorCount / blocks);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void*, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  return make_handle(library);
}
cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t, const char*) {
  return make_handle(kernel);
}

// The calls that nvcc generates for `kernel<<<...>>>()`.
// NOLINTBEGIN(bugprone-reserved-identifier)
void** __cudaRegisterFatBinary(void*) { return static_cast<void**>(new_handle()); }
char __cudaInitModule(void**) { return 1; }

cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_on(stream);
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  return answer(kernel, static_cast<cudaKernel_t>(const_cast<void*>(function)));
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  next_call = {.grid = grid, .block = block, .shared_bytes = shared_bytes, .stream = stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       cudaStream_t* stream) {
  *grid = next_call.grid;
  *block = next_call.block;
  *shared_bytes = next_call.shared_bytes;
  return answer(stream, next_call.stream);
}
// NOLINTEND(bugprone-reserved-identifier)

}  // extern "C"
