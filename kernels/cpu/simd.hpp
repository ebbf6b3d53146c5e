// The CPU kernels, compiled for each instruction set and chosen at run time. Each runs on the
// calling thread. Inputs are an FP16 Matrix, and y[b * y_stride + r] = x[b] . w[r].
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/format.hpp"

namespace memprof::kernels::cpu {

using Half = std::uint16_t;

constexpr std::int64_t groups_of(std::int64_t columns) {
  return (columns + group_weights - 1) / group_weights;
}
/// The floats in each row of a dequantised matrix: the columns, and then a group's rest.
constexpr std::int64_t padded_columns(std::int64_t columns) {
  return groups_of(columns) * group_weights;
}

// few_inputs.cpp: memory bounds these, so each weight is read once and never stored.

/// 128 inputs, for weights that are integers.
struct alignas(64) InputGroup {
  /// The even columns and then the odd ones, as multiples of `scale`: 15 bits to FP16's 11.
  std::int16_t levels[group_weights];
  /// Its first is what int4's zero point takes off a product.
  std::int32_t offsets[16];
  float scale;
};

struct FewInputs {
  int batch = 0;
  /// [batch, padded_columns]
  std::vector<float> values;
  std::vector<InputGroup> groups;
};

/// For weights in `format`.
void prepare_inputs(const Matrix& x, Format format, FewInputs& inputs);
void multiply_few(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride);

/// out[rows, padded_columns] = w. The padding is unspecified.
void dequantize(const Matrix& w, float* out);

/// To FP16. `from` has padded_columns(count) floats.
void narrow(const float* from, std::int64_t count, Half* to);

/// The bandwidth ceiling: reads `count` words, a multiple of 1024, and returns their sum.
std::uint32_t sum_words(const std::uint32_t* words, std::int64_t count);

// many_inputs.cpp: arithmetic bounds these.

inline constexpr std::int64_t panel_inputs = 32;
inline constexpr std::int64_t most_inputs = 8 * panel_inputs;
inline constexpr std::int64_t most_rows = 96;

/// panel[padded_columns, panel_inputs] = x^T and zeros, for up to panel_inputs rows.
void pack_panel(const Matrix& x, float* panel);
/// For up to most_rows of w, and up to most_inputs in panels that follow each other.
void multiply_many(const Matrix& w, const float* panels, std::int64_t inputs, Half* y,
                   std::int64_t y_stride);

}  // namespace memprof::kernels::cpu
