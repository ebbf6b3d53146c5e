#include <cmath>

#include "kernels/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/few_inputs.cpp"
// Must precede highway.h: it includes this file again for each instruction set.
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle)

#include "kernels/cpu/unpack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace memprof::kernels::cpu::HWY_NAMESPACE {  // NOLINT(modernize-concat-nested-namespaces)
namespace {

constexpr hn::Repartition<std::int16_t, decltype(floats)> shorts;
constexpr hn::RebindToUnsigned<decltype(shorts)> unsigned_shorts;
using Shorts = hn::Vec<decltype(shorts)>;

constexpr std::int64_t line_bytes = 64;

/// The hardware's prefetcher stops at each 4 KiB page, which is about one row.
HWY_INLINE void prefetch_after(const void* line) {
  __builtin_prefetch(static_cast<const char*>(line) + 4096, 0, 3);
}

HWY_INLINE float sum_of(Floats v) { return hn::GetLane(hn::SumOfLanes(floats, v)); }

void round_group(const float* x, InputGroup& group) {
  Floats most = hn::Zero(floats);
  // NaN for a value that is not finite, which Max could lose.
  Floats poison = hn::Zero(floats);
  for (int i = 0; i < group_weights; i += lanes) {
    most = hn::Max(most, hn::Abs(hn::LoadU(floats, x + i)));
    poison = hn::MulAdd(hn::LoadU(floats, x + i), hn::Zero(floats), poison);
  }
  const float largest = hn::GetLane(hn::MaxOfLanes(floats, most));
  const Floats inverse = hn::Set(floats, largest > 0 ? INT16_MAX / largest : 0);
  std::int32_t levels[group_weights];
  for (int i = 0; i < group_weights; i += lanes)
    hn::StoreU(hn::NearestInt(hn::Mul(hn::LoadU(floats, x + i), inverse)), words, levels + i);
  std::int32_t sum = 0;
  for (std::int64_t i = 0; i < group_weights / 2; ++i) {
    sum += group.levels[i] = static_cast<std::int16_t>(levels[2 * i]);
    sum += group.levels[i + group_weights / 2] = static_cast<std::int16_t>(levels[2 * i + 1]);
  }
  group.offsets[0] = -int4_zero * sum;
  group.scale = largest / INT16_MAX + sum_of(poison);
}

/// Calls `use(column of InputGroup::levels, weights)` over a group. Shifts cost less than widening.
template <Format format, class Use>
HWY_INLINE void for_integers(const std::uint8_t* bytes, Use use) {
  HWY_UNROLL(8) for (int i = 0; i < bytes_of_group<format> / 2; i += 2 * lanes) {
    const Shorts two = hn::LoadU(shorts, reinterpret_cast<const std::int16_t*>(bytes) + i);
    if constexpr (format == Format::int8) {
      use(i, hn::ShiftRight<8>(hn::ShiftLeft<8>(two)));
      use(i + 64, hn::ShiftRight<8>(two));
    } else {
      const Shorts low = hn::Set(shorts, 15);
      use(i, hn::And(two, low));
      use(i + 32, hn::And(hn::ShiftRight<4>(two), low));
      use(i + 64, hn::And(hn::ShiftRight<8>(two), low));
      use(i + 96, hn::BitCast(shorts, hn::ShiftRight<12>(hn::BitCast(unsigned_shorts, two))));
    }
  }
}

/// One weight row against `batch` inputs from `first` on.
template <Format format, int batch>
HWY_INLINE void multiply_row(const Matrix& row, const FewInputs& x, int first, Floats* sums) {
  const std::int64_t groups = groups_of(row.columns);
  const InputGroup* rounded = x.groups.data();
  const float* exact = x.values.data();
  std::fill_n(sums, batch, hn::Zero(floats));
  for_groups<format>(row, 0, groups, [&](std::int64_t group, const std::uint8_t* bytes) HWY_ATTR {
    for (int i = 0; i < bytes_of_group<format>; i += line_bytes)
      prefetch_after(row.values + group * bytes_of_group<format> + i);
    HWY_UNROLL(4) for (int b = 0; b < batch; ++b) {
      const std::int64_t at = (first + b) * groups + group;
      if constexpr (format == Format::int8 || format == Format::int4) {
        const InputGroup& input = rounded[at];
        Words sum = format == Format::int4 ? hn::Load(words, input.offsets) : hn::Zero(words);
        Words other = hn::Zero(words);
        for_integers<format>(bytes, [&](int column, Shorts w) HWY_ATTR {
          sum = hn::ReorderWidenMulAccumulate(words, w, hn::Load(shorts, input.levels + column),
                                              sum, other);
        });
        Floats scale = hn::Set(floats, input.scale);
        if (format == Format::int4) scale = hn::Mul(scale, hn::Set(floats, row.scales[group]));
        sums[b] = hn::MulAdd(hn::ConvertTo(floats, hn::Add(sum, other)), scale, sums[b]);
      } else {
        // A sum of its own, so that the next group need not wait for it.
        Floats sum = hn::Zero(floats);
        HWY_UNROLL(32) for (int i = 0; i < group_weights; i += lanes) {
          sum = hn::MulAdd(levels_at<format>(bytes, i),
                           hn::LoadU(floats, exact + at * group_weights + i), sum);
        }
        sums[b] = hn::Add(sums[b], sum);
      }
    }
  });
}

/// Few enough that they are still in the cache for the next inputs.
constexpr std::int64_t block_rows = 32;

template <Format format, int batch>
HWY_NOINLINE HWY_FLATTEN void multiply_block(const Matrix& w, const FewInputs& x, int first,
                                             Half* y, std::int64_t y_stride) {
  float results[batch][block_rows] = {};
  for (std::int64_t r = 0; r < w.rows; ++r) {
    const Matrix row = Matrix{format, w.values, w.scales, w.rows, w.columns}.slice(r, 1);
    Floats sums[batch];
    multiply_row<format, batch>(row, x, first, sums);
    const float scale = format == Format::int4 ? 1 : scale_at<format>(row, 0);
    for (int b = 0; b < batch; ++b) results[b][r] = sum_of(sums[b]) * scale;
  }
  for (int b = 0; b < batch; ++b) store_halves(results[b], w.rows, y + (first + b) * y_stride);
}

void multiply_few_target(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride) {
  with_format(w.format, [&](auto format) HWY_ATTR {
    for (std::int64_t row = 0; row < w.rows; row += block_rows) {
      const Matrix block = w.slice(row, std::min(block_rows, w.rows - row));
      int b = 0;
      for (; b + 4 <= x.batch; b += 4) multiply_block<format, 4>(block, x, b, y + row, y_stride);
      for (; b + 2 <= x.batch; b += 2) multiply_block<format, 2>(block, x, b, y + row, y_stride);
      if (b < x.batch) multiply_block<format, 1>(block, x, b, y + row, y_stride);
    }
  });
}

void dequantize_target(const Matrix& w, float* out) {
  with_format(w.format, [&](auto format) HWY_ATTR {
    for (std::int64_t r = 0; r < w.rows; ++r)
      unpack<format>(w.slice(r, 1), 0, groups_of(w.columns), out + r * padded_columns(w.columns));
  });
}

void prepare_inputs_target(const Matrix& x, Format format, FewInputs& inputs) {
  inputs.batch = static_cast<int>(x.rows);
  const std::int64_t groups = x.rows * groups_of(x.columns);
  // They only grow, since growing fills them.
  if (std::ssize(inputs.groups) < groups) {
    inputs.values.resize(groups * group_weights);
    inputs.groups.resize(groups);
  }
  dequantize_target(x, inputs.values.data());
  if (format != Format::int8 && format != Format::int4) return;
  for (std::int64_t i = 0; i < groups; ++i)
    round_group(&inputs.values[i * group_weights], inputs.groups[i]);
}

std::uint32_t sum_words_target(const std::uint32_t* data, std::int64_t count) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  auto total = hn::Zero(tag);
  for (std::int64_t line = 0; line < count; line += 16) {
    prefetch_after(data + line);
    HWY_UNROLL(16) for (int i = 0; i < 16; i += lanes) {
      total = hn::Add(total, hn::LoadU(tag, data + line + i));
    }
  }
  return hn::GetLane(hn::SumOfLanes(tag, total));
}

}  // namespace
}  // namespace memprof::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memprof::kernels::cpu {

HWY_EXPORT(prepare_inputs_target);
HWY_EXPORT(multiply_few_target);
HWY_EXPORT(dequantize_target);
HWY_EXPORT(sum_words_target);

void prepare_inputs(const Matrix& x, Format format, FewInputs& inputs) {
  HWY_DYNAMIC_DISPATCH(prepare_inputs_target)(x, format, inputs);
}

void multiply_few(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(multiply_few_target)(w, x, y, y_stride);
}

void dequantize(const Matrix& w, float* out) { HWY_DYNAMIC_DISPATCH(dequantize_target)(w, out); }

std::uint32_t sum_words(const std::uint32_t* words, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_words_target)(words, count);
}

}  // namespace memprof::kernels::cpu
#endif
