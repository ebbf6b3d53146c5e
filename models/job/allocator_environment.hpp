// Environment variables that change what LibTorch allocates.
#pragma once

#include <array>

namespace memprof {

/// A worker clears these, so that a workload's options alone decide its bytes.
inline constexpr std::array allocator_variables = {
    "PYTORCH_CUDA_ALLOC_CONF",          "PYTORCH_ALLOC_CONF",      "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",   "CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE",
    "TORCH_CUBLASLT_UNIFIED_WORKSPACE", "DISABLE_ADDMM_CUDA_LT",   "TORCH_BLAS_PREFER_CUBLASLT"};

}  // namespace memprof
