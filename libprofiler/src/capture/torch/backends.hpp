// LibTorch's two allocators. Making a backend throws InputError for what it cannot watch.
#pragma once

#include <c10/core/Allocator.h>

#include "capture/backend.hpp"
#include "memprof/profiler.hpp"

namespace memprof::capture {

std::unique_ptr<Backend> make_cpu_backend(const ProfilerOptions& options);
std::unique_ptr<Backend> make_cuda_backend(const ProfilerOptions& options);

/// Makes a CPU block from before the first backend report its release.
void watch_cpu_block(c10::DataPtr& data);

}  // namespace memprof::capture
