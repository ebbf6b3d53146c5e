// A matrix product in FP32, since most processors have no FP16 arithmetic. Vectors run across the
// inputs, so weights are unpacked in the order in which they lie, a few rows at a time.
#include "kernels/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/many_inputs.cpp"
// Must precede highway.h: it includes this file again for each instruction set.
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)

#include "kernels/cpu/unpack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace memprof::kernels::cpu::HWY_NAMESPACE {  // NOLINT(modernize-concat-nested-namespaces)
namespace {

/// With two vectors of sums each, they fill the registers.
constexpr int tile_rows = lanes == 16 ? 12 : 6;
/// The tile's weights stay in the first cache, and the panels' part in the second.
constexpr std::int64_t step_groups = 2;
/// A line more in each row keeps a column from falling into one set of the cache.
using Tile = float[tile_rows][step_groups * group_weights + 16];
using SumRow = float[most_inputs + 16];

HWY_NOINLINE void add_products(const Tile& tile, const float* panel, std::int64_t columns,
                               SumRow* sums, std::int64_t input) {
  Floats held[tile_rows][2];
  HWY_UNROLL(12) for (int r = 0; r < tile_rows; ++r) {
    held[r][0] = hn::Load(floats, sums[r] + input);
    held[r][1] = hn::Load(floats, sums[r] + input + lanes);
  }
  HWY_UNROLL(2) for (std::int64_t k = 0; k < columns; ++k) {
    const Floats first = hn::LoadU(floats, panel + k * panel_inputs);
    const Floats second = hn::LoadU(floats, panel + k * panel_inputs + lanes);
    hwy::Prefetch(panel + (k + 16) * panel_inputs);
    if (lanes == 16) hwy::Prefetch(panel + (k + 16) * panel_inputs + lanes);
    HWY_UNROLL(12) for (int r = 0; r < tile_rows; ++r) {
      const Floats w = hn::Set(floats, tile[r][k]);
      held[r][0] = hn::MulAdd(w, first, held[r][0]);
      held[r][1] = hn::MulAdd(w, second, held[r][1]);
    }
  }
  HWY_UNROLL(12) for (int r = 0; r < tile_rows; ++r) {
    hn::Store(held[r][0], floats, sums[r] + input);
    hn::Store(held[r][1], floats, sums[r] + input + lanes);
  }
}

void unpack_tile(const Matrix& w, std::int64_t first, std::int64_t end, Tile& tile) {
  with_format(w.format, [&](auto format) HWY_ATTR {
    constexpr std::int64_t size = bytes_of_group<format>;
    for (std::int64_t r = 0; r < std::min<std::int64_t>(tile_rows, w.rows); ++r) {
      unpack<format>(w.slice(r, 1), first, end, tile[r]);
      const std::uint8_t* next = w.values + (r + tile_rows) * row_bytes(format, w.columns);
      for (std::int64_t byte = first * size; byte < end * size; byte += 64)
        __builtin_prefetch(next + byte, 0, 2);
    }
  });
}

void multiply_many_target(const Matrix& w, const float* panels, std::int64_t inputs, Half* y,
                          std::int64_t y_stride) {
  static_assert(most_rows % tile_rows == 0 && most_rows % lanes == 0);
  alignas(64) Tile tile = {};
  alignas(64) SumRow sums[most_rows] = {};
  const std::int64_t groups = groups_of(w.columns);
  for (std::int64_t group = 0; group < groups; group += step_groups) {
    const std::int64_t end = std::min(groups, group + step_groups);
    for (std::int64_t row = 0; row < w.rows; row += tile_rows) {
      unpack_tile(w.slice(row, w.rows - row), group, end, tile);
      for (std::int64_t input = 0; input < inputs; input += std::int64_t{2} * lanes) {
        const std::int64_t column = (input / panel_inputs * groups + group) * group_weights;
        add_products(tile, panels + column * panel_inputs + input % panel_inputs,
                     (end - group) * group_weights, sums + row, input);
      }
    }
  }
  for (std::int64_t input = 0; input < inputs; ++input) {
    float results[most_rows];
    for (std::int64_t row = 0; row < most_rows; ++row) results[row] = sums[row][input];
    store_halves(results, w.rows, y + input * y_stride);
  }
}

void pack_panel_target(const Matrix& x, float* panel) {
  float rows[panel_inputs][group_weights] = {};
  for (std::int64_t group = 0; group < groups_of(x.columns); ++group) {
    for (std::int64_t r = 0; r < x.rows; ++r)
      unpack<Format::fp16>(x.slice(r, 1), group, group + 1, rows[r]);
    for (int k = 0; k < group_weights; ++k) {
      for (const auto& row : rows) *panel++ = row[k];
    }
  }
}

}  // namespace
}  // namespace memprof::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memprof::kernels::cpu {

HWY_EXPORT(pack_panel_target);
HWY_EXPORT(multiply_many_target);

void pack_panel(const Matrix& x, float* panel) {
  HWY_DYNAMIC_DISPATCH(pack_panel_target)(x, panel);
}

void multiply_many(const Matrix& w, const float* panels, std::int64_t inputs, Half* y,
                   std::int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(multiply_many_target)(w, panels, inputs, y, y_stride);
}

}  // namespace memprof::kernels::cpu
#endif
