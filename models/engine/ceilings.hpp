// Measures the best that a device can do.
#pragma once

#include <c10/core/Device.h>

#include "memprof/run.hpp"

namespace memprof::runner {

/// Our streaming kernel, over a buffer far larger than any cache.
double measure_bytes_per_s(c10::Device device);

/// With a GEMM in the arithmetic that `dtype` uses on this device. Takes up to 1 GiB.
Ceilings measure_ceilings(c10::Device device, Dtype dtype);

}  // namespace memprof::runner
