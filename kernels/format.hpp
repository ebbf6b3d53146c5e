// The layout of a weight-only quantised matrix, shared by the CPU and CUDA kernels.
#pragma once

#include <cstdint>

namespace memprof::kernels {

/// int8: signed bytes, and one scale a row. A row is padded with zeros to 16 bytes.
///
/// int4: groups of 128 weights in 64 bytes, and one scale a group. Byte j of a group holds weight
/// j in its low half and weight j + 64 in its high half, each plus 8. A row is padded to a group.
///
/// fp8: as int8, but each byte is an E4M3 number: a sign, four bits of exponent and three more.
///
/// fp16: plain numbers, with no scale and no padding. Only the CPU kernels take it.
enum class Format : std::uint8_t { int8, int4, fp8, fp16 };

inline constexpr int fp8_largest = 448;

inline constexpr int group_weights = 128;
inline constexpr int group_bytes = 64;
inline constexpr int int4_zero = 8;

/// The fused kernels take this many input rows at most.
inline constexpr int max_fused_batch = 16;

constexpr std::int64_t scales_per_row(Format format, std::int64_t columns) {
  if (format == Format::fp16) return 0;
  return format != Format::int4 ? 1 : (columns + group_weights - 1) / group_weights;
}

constexpr std::int64_t row_bytes(Format format, std::int64_t columns) {
  if (format == Format::fp16) return 2 * columns;
  return format != Format::int4 ? (columns + 15) / 16 * 16
                                : scales_per_row(format, columns) * group_bytes;
}

/// A view of [rows, columns] weights. Quantised `values` are aligned to 16 bytes.
struct Matrix {
  Format format;
  const std::uint8_t* values;
  const float* scales;
  std::int64_t rows;
  std::int64_t columns;

  constexpr Matrix slice(std::int64_t first_row, std::int64_t count) const {
    return {.format = format,
            .values = values + first_row * row_bytes(format, columns),
            .scales = scales + first_row * scales_per_row(format, columns),
            .rows = count,
            .columns = columns};
  }
};

}  // namespace memprof::kernels
