// The CUDA kernels' own source, run on the host. This checks their logic, not a GPU.
#include "tests/support/cuda_on_host.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/cuda/launch.cu"  // NOLINT(bugprone-suspicious-include)
#include "tests/support/reference_matmul.hpp"

namespace memprof::kernels::cuda {
namespace {

using namespace memprof::testing;

static_assert(block_threads == host_block_threads);

constexpr float untouched = 12344;

class CudaSourceOnHost : public ::testing::TestWithParam<Format> {};

void check_launches(Format format, const std::vector<Shape>& shapes, auto launch_product) {
  for (const Shape& shape : shapes) {
    const PackedMatrix w(format, shape);
    const std::vector<float> x = seeded_values(shape.batch * shape.columns, 2);
    // An offset of one element takes the unaligned variant whatever the shape.
    const int offset = shape.batch == 3 ? 1 : 0;
    std::vector<__half> halves(offset);
    halves.insert(halves.end(), x.begin(), x.end());
    std::vector<__half> y(shape.batch * shape.rows + 1, untouched);
    launch_product(w.matrix(), &halves[offset], shape.batch, y.data(), nullptr);

    for (std::int64_t i = 0; i < shape.batch * shape.rows; ++i) {
      const double expected = w.dot(i % shape.rows, &x[i / shape.rows * shape.columns]);
      ASSERT_NEAR(__half2float(y[i]), expected, 1e-3 * (1 + std::abs(expected)))
          << shape.rows << "x" << shape.columns << ", batch " << shape.batch << ", output " << i;
    }
    EXPECT_EQ(__half2float(y.back()), untouched);
  }
}

TEST_P(CudaSourceOnHost, FusedProductMatchesTheReference) {
  check_launches(GetParam(), seeded_shapes(8), launch_fused_matmul);
}

TEST_P(CudaSourceOnHost, TheCandidateMatchesTheReference) {
  check_launches(GetParam(), {{1, 16, 1}, {33, 80, 8}, {70, 272, 9}, {5, 2192, 16}, {9, 21, 2}},
                 launch_candidate);
}

TEST_P(CudaSourceOnHost, DequantizeMatchesTheReference) {
  for (const Shape& shape : seeded_shapes(8)) {
    const PackedMatrix w(GetParam(), shape);
    std::vector<__half> out(shape.rows * shape.columns + 1, untouched);
    launch_dequantize(w.matrix(), out.data(), nullptr);
    for (std::int64_t i = 0; i < shape.rows * shape.columns; ++i) {
      ASSERT_NEAR(__half2float(out[i]), w.weight(i / shape.columns, i % shape.columns), 1e-3)
          << shape.rows << "x" << shape.columns << ", element " << i;
    }
    EXPECT_EQ(__half2float(out.back()), untouched);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, CudaSourceOnHost,
                         ::testing::Values(Format::int8, Format::int4, Format::fp8));

TEST(CudaFp8OnHost, ReadsEveryNumber) {
  PackedMatrix w(Format::fp8, {1, 256, 1});
  std::iota(w.values.begin(), w.values.end(), 0);
  w.scales = {1};
  std::vector<__half> out(256);
  launch_dequantize(w.matrix(), out.data(), nullptr);
  for (int byte = 0; byte < 256; ++byte)
    EXPECT_EQ(__half2float(out[byte]), fp8_value(byte)) << byte;
}

TEST(CudaCopyOnHost, CopiesExactlyTheBytesAsked) {
  std::vector<int> from(4 * 1500L);
  std::iota(from.begin(), from.end(), 1);
  std::vector<int> to(from.size() + 4);
  launch_copy(from.data(), to.data(), 4 * std::ssize(from), nullptr);
  from.resize(to.size());
  EXPECT_EQ(to, from);
}

}  // namespace
}  // namespace memprof::kernels::cuda
