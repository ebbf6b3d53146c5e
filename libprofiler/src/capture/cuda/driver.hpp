// CUDA's driver, opened by name: the program may have a static runtime, or none.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

namespace memprof::capture {

inline void* find_driver_call(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return driver != nullptr ? dlsym(driver, name) : nullptr;
}

}  // namespace memprof::capture

// cuda.h renames some calls to their versions, so the name is expanded before it is quoted.
#define MEMPROF_QUOTED(name) #name
/// Whether the driver has the call, and it succeeded.
#define DRIVER_DOES(call, ...)                                           \
  [&] {                                                                  \
    static const auto function = reinterpret_cast<decltype(&call)>(      \
        memprof::capture::find_driver_call(MEMPROF_QUOTED(call)));       \
    return function != nullptr && function(__VA_ARGS__) == CUDA_SUCCESS; \
  }()
