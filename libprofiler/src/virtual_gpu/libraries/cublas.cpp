// The cuBLAS calls that return something. The arithmetic is in plain_calls.cpp. cuBLAS's headers
// come only with 400 MB of libraries, so the numbers below are from cublas_api.h and cublasLt.h.
#include <atomic>
#include <cstring>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

constexpr std::size_t cublas_version = 130100;
constexpr int cublas_alloc_failed = 3;
constexpr int default_math = 0;
constexpr int pointers_to_host = 0;
constexpr std::size_t heuristic_result_bytes = 96;

}  // namespace

extern "C" {

int cublasCreate_v2(void** handle) {
  static std::array<std::atomic<std::int64_t>, most_cards> handles{};
  const std::int64_t bytes = ++handles[current_device()] * cost("cublas_handle");
  if (!hold(Part::kernels, cost("kernels")) || !hold(Part::cublas, bytes))
    return cublas_alloc_failed;
  return make_handle(handle);
}

int cublasSetStream_v2(void*, void* stream) { return answer(&launching_stream(), stream); }

int cublasLtMatmul(void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, void*, void*, std::size_t, void* stream) {
  launching_stream() = stream;
  count_launch();
  return 0;
}

int cublasLtCreate(void** handle) { return make_handle(handle); }
int cublasGetMathMode(void*, int* mode) { return answer(mode, default_math); }
int cublasGetPointerMode_v2(void*, int* mode) { return answer(mode, pointers_to_host); }
std::size_t cublasLtGetVersion() { return cublas_version; }
int cublasLtMatmulDescCreate(void** description) { return make_handle(description); }
int cublasLtMatmulPreferenceCreate(void** preference) { return make_handle(preference); }
int cublasLtMatrixLayoutCreate(void** layout) { return make_handle(layout); }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int,
                                   void* results, int* count) {
  std::memset(results, 0, heuristic_result_bytes);
  return answer(count, 1);
}

}  // extern "C"
