// Times work on a device: with CUDA events on a GPU, and with the steady clock on the CPU.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace memprof::runner {

/// Waits for earlier work, runs `work`, waits for that, and returns how long it took the device.
double time_ms(c10::Device device, const std::function<void()>& work);

/// The shortest of several timings, after one untimed call.
double best_ms(c10::Device device, int repeats, const std::function<void()>& work);

}  // namespace memprof::runner
