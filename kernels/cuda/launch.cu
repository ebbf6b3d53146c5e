// Picks each kernel's variant and grid. The tests compile this for the host too, with their own
// `launch`.
#include "kernels/cuda/launch.hpp"

#include "kernels/cuda/candidate.cuh"
#include "kernels/cuda/device_code.cuh"

namespace memprof::kernels::cuda {
namespace {

#ifdef __CUDACC__
template <class Kernel, class... Arguments>
void launch(Kernel kernel, std::int64_t blocks, cudaStream_t stream, Arguments... arguments) {
  kernel<<<static_cast<unsigned>(blocks), block_threads, 0, stream>>>(arguments...);
}
#endif

std::int64_t blocks_for(std::int64_t items, int per_block) {
  return (items + per_block - 1) / per_block;
}

bool is_aligned(const void* halves, std::int64_t columns) {
  return columns % 16 == 0 && reinterpret_cast<std::uintptr_t>(halves) % 16 == 0;
}

template <Format format>
auto matmul_variant(int batch, bool aligned) {
  if (batch <= tile_batch) {
    return aligned ? fused_matmul<format, 1, true> : fused_matmul<format, 1, false>;
  }
  return aligned ? fused_matmul<format, 2, true> : fused_matmul<format, 2, false>;
}

template <Format format>
auto candidate_variant(int batch) {
  return batch <= tile_batch ? candidate_matmul<format, 1> : candidate_matmul<format, 2>;
}

template <Format format>
auto dequantize_variant(bool aligned) {
  return aligned ? dequantize<format, true> : dequantize<format, false>;
}

}  // namespace

void launch_fused_matmul(const Matrix& w, const void* x, int batch, void* y, cudaStream_t stream) {
  const bool aligned = is_aligned(x, w.columns);
  launch(w.format == Format::int8  ? matmul_variant<Format::int8>(batch, aligned)
         : w.format == Format::fp8 ? matmul_variant<Format::fp8>(batch, aligned)
                                   : matmul_variant<Format::int4>(batch, aligned),
         blocks_for(w.rows, tile_rows), stream, weights_of(w), static_cast<const __half*>(x), batch,
         static_cast<__half*>(y));
}

void launch_candidate(const Matrix& w, const void* x, int batch, void* y, cudaStream_t stream) {
  if (!is_aligned(x, w.columns)) return launch_fused_matmul(w, x, batch, y, stream);
  launch(w.format == Format::int8  ? candidate_variant<Format::int8>(batch)
         : w.format == Format::fp8 ? candidate_variant<Format::fp8>(batch)
                                   : candidate_variant<Format::int4>(batch),
         blocks_for(w.rows, row_tiles * tile_rows), stream, weights_of(w),
         static_cast<const __half*>(x), batch, static_cast<__half*>(y));
}

void launch_dequantize(const Matrix& w, void* out, cudaStream_t stream) {
  const bool aligned = is_aligned(out, w.columns);
  launch(w.format == Format::int8  ? dequantize_variant<Format::int8>(aligned)
         : w.format == Format::fp8 ? dequantize_variant<Format::fp8>(aligned)
                                   : dequantize_variant<Format::int4>(aligned),
         blocks_for(w.rows * row_bytes(w.format, w.columns) / 16, block_threads), stream,
         weights_of(w), static_cast<__half*>(out));
}

void launch_copy(const void* from, void* to, std::int64_t bytes, cudaStream_t stream) {
  launch(copy<>, blocks_for(bytes / 16, block_threads * copy_words_per_thread), stream,
         static_cast<const uint4*>(from), static_cast<uint4*>(to), bytes / 16);
}

}  // namespace memprof::kernels::cuda
