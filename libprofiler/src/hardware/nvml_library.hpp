// Calls into libnvidia-ml.so.1 by name, so that a driver which lacks a function is no fault.
#pragma once

#include <dlfcn.h>
#include <nvml.h>

#include <vector>

// Older drivers lack the replacements for the functions that are deprecated.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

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

/// `ask` takes a count and an array, and says when the array is too short.
template <class Item, class Ask>
nvmlReturn_t list(std::vector<Item>& items, Ask ask) {
  nvmlReturn_t status = NVML_ERROR_INSUFFICIENT_SIZE;
  unsigned count = 64;
  for (int tries = 0; tries < 4 && status == NVML_ERROR_INSUFFICIENT_SIZE; ++tries) {
    items.resize(count *= 2);
    status = ask(&count, items.data());
  }
  items.resize(status == NVML_SUCCESS ? count : 0);
  return status;
}

}  // namespace memprof::nvml

#define NVML_CALL(function, ...) \
  memprof::nvml::call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)
