// The driver's functions by name.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <string>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

// The linker's marks around the functions that only stop the program. See missing.cmake.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char __start_missing_calls[], __stop_missing_calls[];

namespace {

/// A name stands for several versions of a function. We have at most one, or a stop by its name.
void* entry_point(const std::string& name) {
  void* missing = nullptr;
  for (const char* version : {"_v4", "_v3", "_v2", ""}) {
    void* found = dlsym(RTLD_DEFAULT, (name + version).c_str());
    if (found == nullptr) continue;
    if (found < __start_missing_calls || found >= __stop_missing_calls) return found;
    missing = found;
  }
  return missing;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = entry_point(name);
  return answer(status, *function != nullptr ? cudaDriverEntryPointSuccess
                                             : cudaDriverEntryPointSymbolNotFound);
}

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t,
                             CUdriverProcAddressQueryResult* status) {
  // This one's older form is in use too.
  const bool older = version < 12000 && std::string_view(name) == "cuGetProcAddress";
  *function = older ? dlsym(RTLD_DEFAULT, name) : entry_point(name);
  return answer(status, *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                                             : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(name, function, version, flags, nullptr);
}

// Every real runtime, shared or static, needs the driver's private tables. NVRTC does without.
CUresult cuGetExportTable(const void**, const CUuuid*) {
  refuse_real_runtime();
  return CUDA_ERROR_NOT_SUPPORTED;
}

}  // extern "C"
