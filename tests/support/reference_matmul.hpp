// Seeded quantised matrices, and a float64 reading of them that shares no code with the kernels.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/cpu/quantize.hpp"

namespace memprof::testing {

struct Shape {
  std::int64_t rows;
  std::int64_t columns;
  int batch;
};

/// The edges of every tile and vector, and then `extra` drawn at random.
inline std::vector<Shape> seeded_shapes(int extra) {
  std::vector<Shape> shapes = {{1, 1, 1},    {16, 64, 8},  {17, 128, 9}, {15, 127, 16},
                               {33, 129, 2}, {3, 2064, 1}, {2, 4224, 3}};
  std::mt19937 random(7);
  for (int i = 0; i < extra; ++i) {
    const auto draw = [&](int most) { return 1 + static_cast<int>(random() % most); };
    shapes.push_back({draw(40), draw(600), draw(16)});
  }
  return shapes;
}

/// Multiples of 1/64 in [-2, 2], which FP16 holds exactly.
inline std::vector<float> seeded_values(std::int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values)
    value = static_cast<float>(static_cast<int>(random() % 257) - 128) / 64;
  return values;
}

inline std::vector<_Float16> as_halves(const std::vector<float>& values) {
  return {values.begin(), values.end()};
}

/// E4M3, as the OCP 8-bit floating point specification defines it.
inline double fp8_value(std::uint8_t byte) {
  const int exponent = byte >> 3 & 15;
  const double fraction = (byte & 7) / 8.0;
  const double size =
      exponent == 0 ? std::ldexp(fraction, -6) : std::ldexp(1 + fraction, exponent - 7);
  return byte >= 128 ? -size : size;
}

struct PackedMatrix {
  PackedMatrix(kernels::Format layout, const Shape& shape)
      : format(layout),
        rows(shape.rows),
        columns(shape.columns),
        exact(seeded_values(rows * columns, 1)),
        values(rows * row_bytes(format, columns)),
        scales(rows * scales_per_row(format, columns)) {
    // Rows and groups of different sizes, so that a wrong scale shows.
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      const std::int64_t size = 1 + (i / columns + i % columns / 128) % 5;
      exact[i] /= static_cast<float>(size);
    }
    if (format == kernels::Format::fp16) {
      exact = seeded_values(rows * columns, 1);
      std::memcpy(values.data(), as_halves(exact).data(), values.size());
      return;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      kernels::cpu::quantize_row(format, &exact[row * columns], columns,
                                 &values[row * row_bytes(format, columns)],
                                 &scales[row * scales_per_row(format, columns)]);
    }
  }

  kernels::Matrix matrix() const { return {format, values.data(), scales.data(), rows, columns}; }

  double weight(std::int64_t row, std::int64_t column) const {
    if (format == kernels::Format::fp16) return exact[row * columns + column];
    const std::uint8_t* bytes = &values[row * row_bytes(format, columns)];
    if (format == kernels::Format::int8) {
      return static_cast<std::int8_t>(bytes[column]) * static_cast<double>(scales[row]);
    }
    if (format == kernels::Format::fp8) return fp8_value(bytes[column]) * scales[row];
    const std::uint8_t byte = bytes[column / 128 * 64 + column % 64];
    const int level = (column % 128 < 64 ? byte & 15 : byte >> 4) - 8;
    return level *
           static_cast<double>(scales[row * scales_per_row(format, columns) + column / 128]);
  }

  double dot(std::int64_t row, const float* x) const {
    double sum = 0;
    for (std::int64_t column = 0; column < columns; ++column)
      sum += weight(row, column) * x[column];
    return sum;
  }

  kernels::Format format;
  std::int64_t rows;
  std::int64_t columns;
  std::vector<float> exact;
  std::vector<std::uint8_t> values;
  std::vector<float> scales;
};

}  // namespace memprof::testing
