// Leads calls to the stand-ins where preloading cannot: those of a static CUDA runtime, which is
// nvcc's default, and those that a program takes from a library's own handle with dlsym. As each
// binary is loaded, the first instruction of such a function becomes a jump.
#pragma once

#include <string>

namespace memprof::virtual_gpu {

/// Of the last static runtime that was redirected, or 0.
int static_runtime_major();

/// The function of a static runtime that holds `address`. Empty if there is none, or no symbols.
std::string static_call_at(const void* address);

}  // namespace memprof::virtual_gpu
