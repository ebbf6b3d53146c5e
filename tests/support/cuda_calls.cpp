// CUDA's own ways to allocate, one for each argument. Each comes on top of 64 MiB.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <string>

void run_own_kernel(bool managed);

namespace {

constexpr std::size_t mib = 1 << 20;

void check(int error) {
  if (error != 0) std::exit(error);
}

void* take(std::size_t bytes) {
  void* pointer = nullptr;
  check(cudaMalloc(&pointer, bytes));
  return pointer;
}

void* driver_call(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault));
  return function;
}
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_call(#name))

void small() {
  for (int i = 0; i < 10'000; ++i) take(1000);
}

void pitched() {
  void* pointer = nullptr;
  std::size_t pitch = 0;
  check(cudaMallocPitch(&pointer, &pitch, 4000, 4096));
}

void pool_then_buffer(std::uint64_t threshold) {
  cudaMemPool_t pool = nullptr;
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  void* pointer = nullptr;
  check(cudaMallocAsync(&pointer, 100 * mib, nullptr));
  check(cudaFreeAsync(pointer, nullptr));
  check(cudaDeviceSynchronize());
  take(40 * mib);
}

void mapped() {
  const CUmemAllocationProp where{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  CUdeviceptr start = 0;
  CUmemGenericAllocationHandle handle = 0;
  check(DRIVER(cuMemAddressReserve)(&start, 1024 * mib, 0, 0, 0));
  check(DRIVER(cuMemCreate)(&handle, 32 * mib, &where, 0));
  check(DRIVER(cuMemMap)(start, 32 * mib, 0, handle, 0));
  check(DRIVER(cuMemMap)(start + 32 * mib, 32 * mib, 0, handle, 0));
  check(DRIVER(cuMemRelease)(handle));
  take(8 * mib);
  check(DRIVER(cuMemUnmap)(start, 64 * mib));
  take(16 * mib);
}

void reset() {
  check(cudaDeviceReset());
  take(80 * mib);
}

void requests() {
  nvtxRangePushA("serve");
  for (int request = 0; request < 50; ++request) {
    nvtxRangePushA(("request " + std::to_string(request)).c_str());
    void* scratch = take(16 * mib);
    void* kept = nullptr;
    check(cudaMalloc(&kept, 2 * mib));  // leaks
    check(cudaFree(scratch));
    nvtxRangePop();
  }
  nvtxRangePop();
}

void load_in_ranges(const std::string& name, int later_ranges) {
  for (int layer = 0; layer < 32; ++layer) {
    nvtxRangePushA((name + std::to_string(layer)).c_str());
    take(8 * mib);
    nvtxRangePop();
  }
  for (int token = 0; token < later_ranges; ++token) {
    nvtxRangePushA("decode");
    nvtxRangePop();
  }
}

void heap() {
  check(cudaDeviceSetLimit(cudaLimitMallocHeapSize, 512 * mib));
  run_own_kernel(false);
}

void texture() {
  cudaArray_t array = nullptr;
  const cudaChannelFormatDesc format{.x = 32, .f = cudaChannelFormatKindFloat};
  check(cudaMallocArray(&array, &format, 64));
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string, void (*)()> modes = {
      {"plain", [] { run_own_kernel(false); }},
      {"managed", [] { run_own_kernel(true); }},
      {"small", &small},
      {"pitched", &pitched},
      {"pool", [] { pool_then_buffer(0); }},
      {"kept-pool", [] { pool_then_buffer(UINT64_MAX); }},
      {"mapped", &mapped},
      {"reset", &reset},
      {"requests", &requests},
      {"load-ranges", [] { load_in_ranges("load layer ", 1); }},
      {"early-ranges", [] { load_in_ranges("part ", 64); }},
      {"heap", &heap},
      {"texture", &texture},
      {"too-much", [] { take(102'400 * mib); }},
  };
  if (count != 2 || !modes.contains(arguments[1])) return EXIT_FAILURE;
  take(64 * mib);
  modes.find(arguments[1])->second();
}
