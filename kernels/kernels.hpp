// memprof's own kernels, on tensors. Each call goes to the CPU or the CUDA version.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/format.hpp"

namespace memprof::kernels {

/// The most that a product above max_fused_batch dequantises at once, on a GPU.
inline constexpr std::int64_t scratch_limit_bytes = 32 << 20;

struct QuantizedWeight {
  Format format = Format::int8;
  std::int64_t columns = 0;
  /// uint8 [rows, row_bytes]
  at::Tensor values;
  /// float [rows, scales_per_row]
  at::Tensor scales;

  static QuantizedWeight empty(Format format, std::int64_t rows, std::int64_t columns,
                               c10::Device device);
  Matrix matrix() const;

  /// Quantises the CPU tensor `weights`, [n, columns], into the rows from `first_row`. The work is
  /// done on the host, so the device holds nothing but the result.
  void store_rows(std::int64_t first_row, const at::Tensor& weights);
};

/// Of a contiguous FP16 tensor on the CPU, where our product is several times as fast as ATen's.
Matrix matrix_of(const at::Tensor& halves);

/// For up to max_fused_batch inputs. No card has run the candidate yet.
enum class GpuKernel : std::uint8_t { released, candidate };

/// y[batch, rows] = x[batch, columns] * w^T. Both are FP16, contiguous, and on w's device.
void quantized_matmul(const at::Tensor& x, const Matrix& w, const at::Tensor& y,
                      GpuKernel kernel = GpuKernel::released);

/// All of `w`, which is on `device`, as FP16 [rows, columns].
at::Tensor dequantize(const Matrix& w, c10::Device device);

/// Moves `buffer`'s bytes as fast as the device can, and returns how many crossed its memory bus:
/// the CPU reads them, and a GPU copies one half to the other. Its size is a multiple of 1 MiB.
std::int64_t stream_memory(const at::Tensor& buffer);

}  // namespace memprof::kernels
