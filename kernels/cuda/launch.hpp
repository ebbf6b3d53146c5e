// Launches the CUDA kernels. Pointers are device pointers; matrices are FP16 and contiguous.
// Launch errors are left for cudaGetLastError.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/format.hpp"

namespace memprof::kernels::cuda {

/// y[batch, rows] = x[batch, columns] * w^T, for a batch of 1 to max_fused_batch.
void launch_fused_matmul(const Matrix& w, const void* x, int batch, void* y, cudaStream_t stream);

/// The same by candidate.cuh, where the inputs are aligned.
void launch_candidate(const Matrix& w, const void* x, int batch, void* y, cudaStream_t stream);

/// out[rows, columns] = w.
void launch_dequantize(const Matrix& w, void* out, cudaStream_t stream);

/// `bytes` is a multiple of 16.
void launch_copy(const void* from, void* to, std::int64_t bytes, cudaStream_t stream);

}  // namespace memprof::kernels::cuda
