#include "models/engine/ceilings.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>

#include "base/units.hpp"
#include "kernels/kernels.hpp"
#include "models/decoder/weights.hpp"
#include "models/engine/stopwatch.hpp"

namespace memprof::runner {
namespace {

/// Doubles the matrices until a product takes long enough to show the device's full rate.
double measure_flops_per_s(c10::Device device, at::ScalarType type) {
  const auto options = at::TensorOptions(device).dtype(type);
  const std::int64_t largest = device.is_cuda() ? 8192 : 2048;
  double best = 0;
  double ms = 0;
  for (std::int64_t n = 512; n <= largest && ms < 40; n *= 2) {
    const at::Tensor x = at::empty({n, n}, options).uniform_(-0.1, 0.1);
    const at::Tensor w = x.clone();
    at::Tensor y = at::empty({n, n}, options);
    ms = best_ms(device, 4, [&] {
      if (device.is_cpu() && type == at::kHalf) {
        kernels::quantized_matmul(x, kernels::matrix_of(w), y);
      } else {
        at::mm_out(y, x, w.t());
      }
    });
    best = std::max(best, 2e3 * static_cast<double>(n * n * n) / ms);
  }
  return best;
}

double measure_operators_per_s(c10::Device device) {
  constexpr int count = 2000;
  const at::Tensor one = at::empty({1}, at::TensorOptions(device)).fill_(1);
  const double ms = best_ms(device, 3, [&] {
    for (int i = 0; i < count; ++i) one.add(one);
  });
  return 1e3 * count / ms;
}

}  // namespace

double measure_bytes_per_s(c10::Device device) {
  const at::Tensor buffer = at::empty({gib}, at::TensorOptions(device).dtype(at::kByte)).fill_(1);
  std::int64_t bytes = 0;
  const double ms = best_ms(device, 5, [&] { bytes = kernels::stream_memory(buffer); });
  return 1e3 * static_cast<double>(bytes) / ms;
}

Ceilings measure_ceilings(c10::Device device, Dtype dtype) {
  return {.source = TimeSource::measured,
          .bytes_per_s = measure_bytes_per_s(device),
          .flops_per_s = measure_flops_per_s(device, decoder::scalar_type(dtype)),
          .operators_per_s = measure_operators_per_s(device)};
}

}  // namespace memprof::runner
