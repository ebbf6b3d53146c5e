// The cuBLAS calls that return something. The arithmetic is in plain_calls.cpp.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <atomic>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

extern "C" {

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  static std::array<std::atomic<std::int64_t>, most_cards> handles{};
  const std::int64_t bytes = ++handles[current_device()] * cost("cublas_handle");
  if (!hold(Part::kernels, cost("kernels")) || !hold(Part::cublas, bytes))
    return CUBLAS_STATUS_ALLOC_FAILED;
  return make_handle(handle);
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return make_handle(handle); }

cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t* mode) {
  *mode = CUBLAS_DEFAULT_MATH;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t, cublasPointerMode_t* mode) {
  *mode = CUBLAS_POINTER_MODE_HOST;
  return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t,
                                        cudaDataType_t) {
  return make_handle(description);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return make_handle(preference);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType, uint64_t,
                                          uint64_t, int64_t) {
  return make_handle(layout);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  results[0] = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
