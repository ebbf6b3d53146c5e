// The kernels on tensors, against a float64 reference. The CUDA cases need a real GPU.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAFunctions.h>
#include <gtest/gtest.h>

#include "kernels/kernels.hpp"
#include "kernels/small_steps.hpp"
#include "tests/support/reference_matmul.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::kernels {
namespace {

using namespace memprof::testing;

void check_product(c10::Device device, Format format, const Shape& shape, GpuKernel kernel) {
  PackedMatrix reference(format, shape);
  auto w = QuantizedWeight::empty(format, shape.rows, shape.columns, device);
  w.store_rows(0, at::from_blob(reference.exact.data(), {shape.rows, shape.columns}, at::kFloat));
  std::vector<float> x = seeded_values(shape.batch * shape.columns, 2);
  const at::Tensor input =
      at::from_blob(x.data(), {shape.batch, shape.columns}, at::kFloat).to(device, at::kHalf);
  const at::Tensor y = at::empty({shape.batch, shape.rows}, input.options());
  quantized_matmul(input, w.matrix(), y, kernel);

  const at::Tensor result = y.to(at::kCPU, at::kFloat);
  // Above the fused batch, a GPU rounds each weight to FP16 first.
  const double rounding = 2e-3 * std::sqrt(shape.columns);
  for (std::int64_t i = 0; i < result.numel(); i += 1 + result.numel() / 2000) {
    const double expected = reference.dot(i % shape.rows, &x[i / shape.rows * shape.columns]);
    ASSERT_NEAR(result.const_data_ptr<float>()[i], expected, rounding + 2e-3 * std::abs(expected))
        << shape.rows << "x" << shape.columns << ", batch " << shape.batch << ", output " << i;
  }
}

void check_products(c10::Device device, GpuKernel kernel = GpuKernel::released) {
  std::vector<Shape> shapes = seeded_shapes(10);
  // Past the fused batch; past a tile of inputs; past a tile of weights on either device.
  shapes.insert(shapes.end(),
                {{37, 131, 17}, {5, 70, 600}, {4200, 4099, 18}, {4200, 4096, 16}, {70, 272, 3}});
  for (const Format format : {Format::int8, Format::int4, Format::fp8}) {
    for (const Shape& shape : shapes) check_product(device, format, shape, kernel);
  }
}

TEST(QuantizedMatmul, MatchesTheReferenceOnTheCpu) { check_products(at::kCPU); }

TEST(SmallSteps, MatchAtensOperators) {
  const auto random = [](at::IntArrayRef shape) {
    return at::empty(shape, at::kFloat).uniform_(-3, 3).to(at::kHalf);
  };
  const auto wide = [](const at::Tensor& halves) { return halves.to(at::kFloat); };
  for (const std::int64_t width : {2, 22, 128, 330}) {
    const at::Tensor x = random({2, 1, 3, width + 6}).transpose(1, 2).narrow(3, 4, width);
    const at::Tensor a = random({width});
    const at::Tensor b = random({width});
    const at::Tensor normed = wide(x).mul(wide(x).square().mean(-1, true).add(0.5).rsqrt());
    EXPECT_TRUE(wide(kernels::rms_norm(x, a, 0.5)).allclose(normed.mul(a), 1e-3, 1e-4)) << width;
    const at::Tensor turned = wide(x).mul(a).add(wide(x).roll(width / 2, -1).mul(b));
    EXPECT_TRUE(wide(rotate_token(x, a, b)).allclose(turned, 1e-3, 1e-4)) << width;
  }
}

TEST(RealGpu, QuantizedMatmulMatchesTheReference) {
  if (virtual_gpu::control() != nullptr || c10::cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
  check_products(at::kCUDA);
}

TEST(CandidateOnRealGpu, MatchesTheReference) {
  if (virtual_gpu::control() != nullptr || c10::cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
  check_products(at::kCUDA, GpuKernel::candidate);
}

TEST(RealGpu, TheBandwidthKernelCopies) {
  if (virtual_gpu::control() != nullptr || c10::cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
  const at::Tensor buffer =
      at::empty({2, 1 << 20}, at::device(at::kCUDA).dtype(at::kByte)).random_();
  stream_memory(buffer);
  EXPECT_TRUE(buffer[0].equal(buffer[1]));
}

TEST(VirtualGpu, OurKernelsLaunchThroughTheStandIn) {
  const virtual_gpu::Control* control = virtual_gpu::control();
  if (control == nullptr) GTEST_SKIP() << "not above the virtual GPU";
  const auto w = QuantizedWeight::empty(Format::int8, 64, 64, at::kCUDA);
  const at::Tensor x = at::empty({1, 64}, at::device(at::kCUDA).dtype(at::kHalf));
  const std::int64_t before = control->launches();
  quantized_matmul(x, w.matrix(), x);
  EXPECT_EQ(control->launches(), before + 1);
}

}  // namespace
}  // namespace memprof::kernels
