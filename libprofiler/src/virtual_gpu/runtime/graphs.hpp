// Which streams are being captured into a CUDA graph.
#pragma once

#include <cuda_runtime_api.h>

namespace memprof::virtual_gpu {

/// 0 for none.
using CaptureId = unsigned long long;

CaptureId capture_of(cudaStream_t stream);

/// A stream that waits for a captured event is captured too, if that capture is still open.
void join_capture(cudaStream_t stream, CaptureId capture);

}  // namespace memprof::virtual_gpu
