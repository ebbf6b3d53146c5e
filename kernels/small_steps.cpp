#include "kernels/small_steps.hpp"

#include <ATen/EmptyTensor.h>

#include <cmath>
#include <numeric>

#include "kernels/cpu/simd.hpp"

namespace memprof::kernels {
namespace {

/// Room for `count` floats, as the kernels write and read them.
std::vector<float> room_for(std::int64_t count) {
  return std::vector<float>(cpu::padded_columns(count));
}

void widen(const at::Tensor& halves, std::int64_t offset, std::int64_t count, float* out) {
  const auto* start = static_cast<const std::uint8_t*>(halves.const_data_ptr());
  cpu::dequantize({Format::fp16, start + 2 * offset, nullptr, 1, count}, out);
}

std::vector<float> start_of(const at::Tensor& halves, std::int64_t count) {
  std::vector<float> values = room_for(count);
  widen(halves, 0, count, values.data());
  return values;
}

}  // namespace

at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon) {
  const at::Tensor dense = x.contiguous();
  const std::int64_t width = x.size(-1);
  const std::vector<float> scales = start_of(weight, width);
  std::vector<float> row = room_for(width);
  at::Tensor y = at::detail::empty_cpu(x.sizes(), at::kHalf);
  for (std::int64_t first = 0; first < x.numel(); first += width) {
    widen(dense, first, width, row.data());
    const double squares = std::transform_reduce(row.data(), row.data() + width, row.data(), 0.0);
    const auto scale =
        static_cast<float>(1 / std::sqrt(squares / static_cast<double>(width) + epsilon));
    for (std::int64_t i = 0; i < width; ++i) row[i] *= scale * scales[i];
    cpu::narrow(row.data(), width, static_cast<cpu::Half*>(y.data_ptr()) + first);
  }
  return y;
}

at::Tensor rotate_token(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin) {
  const std::int64_t width = x.size(3);
  const std::int64_t half = width / 2;
  const std::vector<float> straight = start_of(cos.contiguous(), width);
  const std::vector<float> turned = start_of(sin.contiguous(), width);
  std::vector<float> in = room_for(width);
  std::vector<float> out = room_for(width);
  const at::Tensor dense = x.stride(3) == 1 ? x : x.contiguous();
  at::Tensor y = at::detail::empty_cpu(x.sizes(), at::kHalf);
  auto* target = static_cast<cpu::Half*>(y.data_ptr());
  for (std::int64_t b = 0; b < x.size(0); ++b) {
    for (std::int64_t head = 0; head < x.size(1); ++head, target += width) {
      widen(dense, b * dense.stride(0) + head * dense.stride(1), width, in.data());
      for (std::int64_t i = 0; i < half; ++i) {
        out[i] = in[i] * straight[i] + in[i + half] * turned[i];
        out[i + half] = in[i + half] * straight[i + half] + in[i] * turned[i + half];
      }
      cpu::narrow(out.data(), width, target);
    }
  }
  return y;
}

}  // namespace memprof::kernels
