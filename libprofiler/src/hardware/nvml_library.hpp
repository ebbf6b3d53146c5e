// Calls into libnvidia-ml.so.1 by name, so that a driver which lacks a function is no fault.
#pragma once

#include <dlfcn.h>
#include <nvml.h>

namespace memprof::nvml {

/// Null when it is not installed.
inline void* library() {
  static void* const handle = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return handle;
}

template <class Function, class... Arguments>
nvmlReturn_t call(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<Function*>(dlsym(library(), name));
  return function != nullptr ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

}  // namespace memprof::nvml

#define NVML_CALL(function, ...) \
  memprof::nvml::call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)
