#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <numeric>

#include "kernels/cpu/simd.hpp"
#include "tests/support/reference_matmul.hpp"

namespace memprof::kernels::cpu {
namespace {

using namespace memprof::testing;

/// Calls `check` under each instruction set that this processor has.
template <class Check>
void on_every_target(Check check) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

class CpuKernels : public ::testing::TestWithParam<Format> {};

TEST_P(CpuKernels, QuantizingIsWithinOneStep) {
  const PackedMatrix w(GetParam(), {5, 300, 1});
  for (std::int64_t i = 0; i < w.rows * w.columns; ++i) {
    const std::int64_t row = i / w.columns;
    const std::int64_t column = i % w.columns;
    double step = GetParam() == Format::int4 ? w.scales[row * 3 + column / 128] : w.scales[row] / 2;
    if (GetParam() == Format::fp8) step = std::max(std::abs(w.exact[i]) / 16, w.scales[row] / 1024);
    ASSERT_NEAR(w.weight(row, column), w.exact[i], std::abs(step) * 1.0001);
  }
}

TEST_P(CpuKernels, ARowOfZerosStaysZero) {
  PackedMatrix w(GetParam(), {1, 20, 1});
  quantize_row(GetParam(), std::vector<float>(20).data(), 20, w.values.data(), w.scales.data());
  for (int column = 0; column < 20; ++column) EXPECT_EQ(w.weight(0, column), 0);
}

class CpuProducts : public ::testing::TestWithParam<Format> {};

Matrix inputs_of(const std::vector<_Float16>& x, const Shape& shape) {
  return {Format::fp16, reinterpret_cast<const std::uint8_t*>(x.data()), nullptr, shape.batch,
          shape.columns};
}

void multiply_as_few(const Matrix& w, const Matrix& x, Half* y) {
  FewInputs inputs;
  prepare_inputs(x, w.format, inputs);
  multiply_few(w, inputs, y, w.rows);
}

void multiply_as_many(const Matrix& w, const Matrix& x, Half* y) {
  const std::int64_t padded = padded_columns(w.columns);
  std::vector<float> panels((x.rows + panel_inputs - 1) / panel_inputs * panel_inputs * padded);
  for (std::int64_t b = 0; b < x.rows; b += panel_inputs)
    pack_panel(x.slice(b, std::min(panel_inputs, x.rows - b)), &panels[b * padded]);
  multiply_many(w, panels.data(), x.rows, y, w.rows);
}

TEST_P(CpuProducts, MatchTheReference) {
  std::vector<Shape> shapes = seeded_shapes(20);
  shapes.insert(shapes.end(), {{most_rows, 300, 33}, {13, 130, most_inputs}});
  for (const Shape& shape : shapes) {
    const PackedMatrix w(GetParam(), shape);
    const std::vector<float> x = seeded_values(shape.batch * shape.columns, 2);
    on_every_target([&] {
      for (const auto multiply : {multiply_as_few, multiply_as_many}) {
        std::vector<_Float16> y(shape.batch * shape.rows);
        multiply(w.matrix(), inputs_of(as_halves(x), shape), reinterpret_cast<Half*>(y.data()));
        for (std::int64_t i = 0; i < std::ssize(y); ++i) {
          const double expected = w.dot(i % shape.rows, &x[i / shape.rows * shape.columns]);
          ASSERT_NEAR(y[i], expected, 1e-3 * (3 + std::abs(expected)));
        }
      }
    });
  }
}

TEST_P(CpuProducts, KeepAnOutlierAndANaN) {
  const Shape shape{4, 512, 1};
  const PackedMatrix w(GetParam(), shape);
  std::vector<float> x = seeded_values(512, 2);
  std::fill_n(x.begin(), group_weights, 0);
  const auto product = [&](float first) {
    x[0] = first;
    std::vector<_Float16> y(4);
    multiply_as_few(w.matrix(), inputs_of(as_halves(x), shape), reinterpret_cast<Half*>(y.data()));
    return static_cast<double>(y[0]);
  };
  const double found = product(8192);
  EXPECT_NEAR(found / w.dot(0, x.data()), 1, 1e-3);
  EXPECT_TRUE(std::isnan(product(NAN)));
}

TEST_P(CpuProducts, DequantizeMatchesTheReference) {
  on_every_target([&] {
    for (const Shape& shape : seeded_shapes(5)) {
      const PackedMatrix w(GetParam(), shape);
      const std::int64_t stride = padded_columns(shape.columns);
      std::vector<float> out(shape.rows * stride);
      dequantize(w.matrix(), out.data());
      for (std::int64_t i = 0; i < std::ssize(out); ++i) {
        if (i % stride >= shape.columns) continue;
        ASSERT_NEAR(out[i], w.weight(i / stride, i % stride), 1e-6);
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Formats, CpuKernels,
                         ::testing::Values(Format::int8, Format::int4, Format::fp8));

INSTANTIATE_TEST_SUITE_P(Formats, CpuProducts,
                         ::testing::Values(Format::int8, Format::int4, Format::fp8, Format::fp16));

TEST(CpuFp8, EveryNumberSurvivesTheRoundTrip) {
  std::vector<float> exact(256);
  // The two bytes left out are NaN.
  for (int byte = 0; byte < 256; ++byte)
    exact[byte] = byte % 128 == 127 ? 0 : static_cast<float>(fp8_value(byte));
  PackedMatrix w(Format::fp8, {1, 256, 1});
  quantize_row(Format::fp8, exact.data(), 256, w.values.data(), w.scales.data());
  on_every_target([&] {
    std::vector<float> out(256);
    dequantize(w.matrix(), out.data());
    EXPECT_EQ(out, exact);
  });
}

TEST(CpuBandwidthKernel, ReadsEveryWord) {
  std::vector<std::uint32_t> words(2048);
  std::iota(words.begin(), words.end(), 1);
  on_every_target([&] { EXPECT_EQ(sum_words(words.data(), 2048), 2048 * 2049 / 2); });
}

}  // namespace
}  // namespace memprof::kernels::cpu
