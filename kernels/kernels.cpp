#include "kernels/kernels.hpp"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "kernels/cpu/quantize.hpp"
#include "kernels/cpu/simd.hpp"
#include "kernels/cuda/launch.hpp"

namespace memprof::kernels {
namespace {

constexpr std::int64_t cpu_scratch_bytes = 8 << 20;

/// Rows of `row_size` bytes that fit in `limit_bytes`, in multiples of 128 where that is possible.
std::int64_t tile_rows(const Matrix& w, std::int64_t row_size, std::int64_t limit_bytes) {
  const std::int64_t fit = std::max<std::int64_t>(1, limit_bytes / row_size);
  return std::min(w.rows, fit >= 128 ? fit / 128 * 128 : fit);
}

void cuda_matmul(const at::Tensor& x, const Matrix& w, const at::Tensor& y, GpuKernel kernel) {
  cudaStream_t stream = c10::cuda::getCurrentCUDAStream(x.get_device());
  if (x.size(0) <= max_fused_batch) {
    const auto launch =
        kernel == GpuKernel::released ? cuda::launch_fused_matmul : cuda::launch_candidate;
    launch(w, x.data_ptr(), static_cast<int>(x.size(0)), y.data_ptr(), stream);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return;
  }
  const std::int64_t step = tile_rows(w, 2 * w.columns, scratch_limit_bytes);
  const at::Tensor scratch = at::empty({step, w.columns}, x.options());
  for (std::int64_t first = 0; first < w.rows; first += step) {
    const std::int64_t count = std::min(step, w.rows - first);
    cuda::launch_dequantize(w.slice(first, count), scratch.data_ptr(), stream);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    at::Tensor part = y.narrow(1, first, count);
    at::mm_out(part, x, scratch.narrow(0, 0, count).t());
  }
}

/// Calls `work(first, count)` over [0, total) on every thread. Pieces shrink from `most` to `least`
/// as the work runs out, so that a thread that was held up does not hold up the others.
template <class Work>
void in_pieces(std::int64_t total, std::int64_t least, std::int64_t most, Work work) {
  const std::int64_t threads = std::min<std::int64_t>(at::get_num_threads(), total / least + 1);
  std::atomic<std::int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](std::int64_t, std::int64_t) {
    while (true) {
      const std::int64_t share = (total - next) / (2 * threads) / least * least;
      const std::int64_t count = std::clamp(share, least, most);
      const std::int64_t first = next.fetch_add(count);
      if (first >= total) return;
      work(first, std::min(count, total - first));
    }
  });
}

// The scratch memory is no tensor, as a BLAS's is not, so a profile of the CPU leaves it out.
void cpu_matmul(const Matrix& x, const Matrix& w, cpu::Half* y) {
  static std::once_flag chosen;
  std::call_once(chosen, [] {
    // So that ATEN_CPU_CAPABILITY holds for all of a run.
    if (at::get_cpu_capability() == "AVX2") hwy::DisableTargets(HWY_AVX2 - 1);
  });
  if (x.rows <= max_fused_batch) {
    thread_local cpu::FewInputs kept;
    cpu::FewInputs& inputs = kept;
    cpu::prepare_inputs(x, w.format, inputs);
    in_pieces(w.rows, 32, w.rows + 32, [&](std::int64_t first, std::int64_t count) {
      cpu::multiply_few(w.slice(first, count), inputs, y + first, w.rows);
    });
    return;
  }
  const std::int64_t padded = cpu::padded_columns(w.columns);
  const std::int64_t step =
      cpu::panel_inputs *
      std::clamp<std::int64_t>(cpu_scratch_bytes / (4 * padded * cpu::panel_inputs), 1,
                               cpu::most_inputs / cpu::panel_inputs);
  struct alignas(64) Column {
    float inputs[cpu::panel_inputs];
  };
  thread_local std::vector<Column> scratch;
  scratch.resize(std::max<std::size_t>(scratch.size(), padded * step / cpu::panel_inputs));
  auto* panels = reinterpret_cast<float*>(scratch.data());
  for (std::int64_t done = 0; done < x.rows; done += step) {
    const Matrix some = x.slice(done, std::min(step, x.rows - done));
    in_pieces(some.rows, cpu::panel_inputs, cpu::panel_inputs, [&](auto first, auto count) {
      cpu::pack_panel(some.slice(first, count), panels + first * padded);
    });
    in_pieces(w.rows, cpu::most_rows / 2, cpu::most_rows, [&](auto first, auto count) {
      cpu::multiply_many(w.slice(first, count), panels, some.rows, y + done * w.rows + first,
                         w.rows);
    });
  }
}

}  // namespace

QuantizedWeight QuantizedWeight::empty(Format format, std::int64_t rows, std::int64_t columns,
                                       c10::Device device) {
  const at::TensorOptions on_device(device);
  return {
      .format = format,
      .columns = columns,
      .values = at::empty({rows, row_bytes(format, columns)}, on_device.dtype(at::kByte)),
      .scales = at::empty({rows, scales_per_row(format, columns)}, on_device.dtype(at::kFloat))};
}

Matrix QuantizedWeight::matrix() const {
  return {.format = format,
          .values = values.const_data_ptr<std::uint8_t>(),
          .scales = scales.const_data_ptr<float>(),
          .rows = values.size(0),
          .columns = columns};
}

void QuantizedWeight::store_rows(std::int64_t first_row, const at::Tensor& weights) {
  const std::int64_t rows = weights.size(0);
  const std::int64_t bytes = values.size(1);
  const std::int64_t groups = scales.size(1);
  // Not tensors' own memory, so that a profile of the CPU does not count it.
  std::vector<float> exact(rows * columns);
  std::vector<std::uint8_t> packed(rows * bytes);
  std::vector<float> packed_scales(rows * groups);
  at::from_blob(exact.data(), {rows, columns}, at::kFloat).copy_(weights);
  at::parallel_for(0, rows, 16, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      cpu::quantize_row(format, &exact[row * columns], columns, &packed[row * bytes],
                        &packed_scales[row * groups]);
    }
  });
  values.narrow(0, first_row, rows).copy_(at::from_blob(packed.data(), {rows, bytes}, at::kByte));
  scales.narrow(0, first_row, rows)
      .copy_(at::from_blob(packed_scales.data(), {rows, groups}, at::kFloat));
}

Matrix matrix_of(const at::Tensor& halves) {
  return {.format = Format::fp16,
          .values = static_cast<const std::uint8_t*>(halves.const_data_ptr()),
          .scales = nullptr,
          .rows = halves.size(0),
          .columns = halves.size(1)};
}

void quantized_matmul(const at::Tensor& x, const Matrix& w, const at::Tensor& y, GpuKernel kernel) {
  TORCH_CHECK(x.scalar_type() == at::kHalf && x.is_contiguous() && x.size(1) == w.columns);
  TORCH_CHECK(y.scalar_type() == at::kHalf && y.is_contiguous() && y.size(1) == w.rows &&
              y.size(0) == x.size(0));
  if (x.size(0) == 0) return;
  if (x.is_cuda()) {
    cuda_matmul(x, w, y, kernel);
  } else {
    cpu_matmul(matrix_of(x), w, static_cast<cpu::Half*>(y.data_ptr()));
  }
}

at::Tensor dequantize(const Matrix& w, c10::Device device) {
  if (device.is_cuda()) {
    at::Tensor out = at::empty({w.rows, w.columns}, at::TensorOptions(device).dtype(at::kHalf));
    cuda::launch_dequantize(w, out.data_ptr(), c10::cuda::getCurrentCUDAStream(device.index()));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }
  const std::int64_t padded = cpu::padded_columns(w.columns);
  const at::Tensor wide = at::empty({w.rows, padded}, at::kFloat);
  auto* out = wide.data_ptr<float>();
  in_pieces(w.rows, 16, w.rows + 16, [&](std::int64_t first, std::int64_t count) {
    cpu::dequantize(w.slice(first, count), out + first * padded);
  });
  return wide.narrow(1, 0, w.columns).to(at::kHalf);
}

std::int64_t stream_memory(const at::Tensor& buffer) {
  const auto bytes = static_cast<std::int64_t>(buffer.nbytes());
  if (buffer.is_cuda()) {
    auto* start = static_cast<char*>(buffer.data_ptr());
    cuda::launch_copy(start, start + bytes / 2, bytes / 2,
                      c10::cuda::getCurrentCUDAStream(buffer.get_device()));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return bytes;
  }
  constexpr std::int64_t block_words = 1024;
  const auto* words = static_cast<const std::uint32_t*>(buffer.const_data_ptr());
  at::parallel_for(0, bytes / 4 / block_words, 1, [&](std::int64_t first, std::int64_t end) {
    cpu::sum_words(words + first * block_words, (end - first) * block_words);
  });
  return bytes;
}

}  // namespace memprof::kernels
