// The properties of the card that the virtual GPU presents.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace memprof::virtual_gpu {

struct Card {
  cudaDeviceProp properties;
  std::size_t outside_bytes;
  int memory_khz;
  int count;
};

Card& card();

/// The newest architecture in LibTorch's build that this card can run, such as 86 for an sm_89.
int binary_architecture();

/// Stops the process on an attribute that it does not know: callers divide by the answer.
int attribute(int id);

/// Names the call on stderr and stops the process.
[[noreturn]] void unsupported(const char* call);

}  // namespace memprof::virtual_gpu
