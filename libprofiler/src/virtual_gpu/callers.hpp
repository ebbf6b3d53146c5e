// Who made a CUDA call: for messages, and to catch runtimes that would bypass the stand-in.
#pragma once

#include <string>

namespace memprof::virtual_gpu {

/// Says why on stderr, or to `memprof exec`, and ends the process.
[[noreturn]] void stop(const std::string& reason);

/// Stops, and names the call.
[[noreturn]] void unsupported(const char* call);

/// The nearest function on the stack that is not LibTorch's, and its file.
std::string calling_place();

bool is_libtorch_loaded();

/// Of the CUDA runtime that the program has loaded. Stops unless it is 12 or 13, since the
/// structures of others differ.
int runtime_major();

/// A real CUDA runtime is starting, so some call got past the stand-ins. Under `memprof exec` this
/// stops, unless the caller is one that does without a driver.
void refuse_real_runtime();

}  // namespace memprof::virtual_gpu
