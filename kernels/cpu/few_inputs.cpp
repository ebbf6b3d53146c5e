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

/// A core reads several distant places at once a fifth faster than one.
constexpr int most_streams = 8;

/// The hardware's prefetcher stops at each 4 KiB page, which is about one row.
template <int streams>
HWY_INLINE void prefetch_after(const void* line) {
  hwy::Prefetch(static_cast<const char*>(line) + 4096 / streams);
}

constexpr bool is_integer(Format format) {
  return format == Format::int8 || format == Format::int4;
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

/// sum + the products of each pair of neighbours.
template <bool has_vnni>
HWY_INLINE Words add_pairs(Shorts a, Shorts b, Words sum) {
  Words other = hn::Zero(words);
  if constexpr (has_vnni) {
    // No target of Highway 1.0 has this instruction.
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    sum = hn::ReorderWidenMulAccumulate(words, a, b, sum, other);
  }
  return hn::Add(sum, other);
}

/// Adds a group of weights times that of each input, without a row's own scale. The inputs' groups
/// are `stride` apart from `at` on, and take turns, so that no product waits for the one before.
template <Format format, bool has_vnni, int batch>
HWY_INLINE void add_group(const std::uint8_t* bytes, const float* scale, const FewInputs& x,
                          std::int64_t at, std::int64_t stride, Floats (&sums)[batch]) {
  if constexpr (is_integer(format)) {
    const InputGroup* input = &x.groups[at];
    Words whole[batch];
    HWY_UNROLL(4) for (int b = 0; b < batch; ++b) {
      whole[b] =
          format == Format::int4 ? hn::Load(words, input[b * stride].offsets) : hn::Zero(words);
    }
    for_integers<format>(bytes, [&](int column, Shorts w) HWY_ATTR {
      HWY_UNROLL(4) for (int b = 0; b < batch; ++b) {
        whole[b] =
            add_pairs<has_vnni>(w, hn::Load(shorts, input[b * stride].levels + column), whole[b]);
      }
    });
    HWY_UNROLL(4) for (int b = 0; b < batch; ++b) {
      Floats factor = hn::Set(floats, input[b * stride].scale);
      if (format == Format::int4) factor = hn::Mul(factor, hn::Set(floats, *scale));
      sums[b] = hn::MulAdd(hn::ConvertTo(floats, whole[b]), factor, sums[b]);
    }
  } else {
    HWY_UNROLL(32) for (int i = 0; i < group_weights; i += lanes) {
      const Floats w = levels_at<format>(bytes, i);
      HWY_UNROLL(4) for (int b = 0; b < batch; ++b) {
        const float* input = &x.values[(at + b * stride) * group_weights];
        sums[b] = hn::MulAdd(w, hn::LoadU(floats, input + i), sums[b]);
      }
    }
  }
}

constexpr std::int64_t most_block_rows = 256;

/// With `batch` inputs from `first` on. Each stream takes a run of the rows.
template <Format format, bool has_vnni, int batch>
HWY_NOINLINE HWY_FLATTEN void multiply_block(Matrix w, const FewInputs& x, int first, Half* y,
                                             std::int64_t y_stride) {
  constexpr int streams = most_streams / batch;
  constexpr std::int64_t size = bytes_of_group<format>;
  w.format = format;
  const std::int64_t groups = groups_of(w.columns);
  const std::int64_t whole_groups = row_bytes(format, w.columns) / size;
  const std::int64_t run = (w.rows + streams - 1) / streams;
  float results[batch][most_block_rows] = {};
  for (std::int64_t r = 0; r < run; ++r) {
    // The last streams may run out, and then repeat the last row.
    const auto index = [&](int stream) { return std::min(stream * run + r, w.rows - 1); };
    Matrix rows[streams];
    Floats sums[streams][batch];
    for (int s = 0; s < streams; ++s) {
      rows[s] = w.slice(index(s), 1);
      for (std::int64_t i = 0; format == Format::int4 && i < groups; i += line_bytes / 4)
        hwy::Prefetch(rows[s].scales + groups + i);
      std::fill_n(sums[s], batch, hn::Zero(floats));
    }
    const auto add = [&](int s, std::int64_t group, const std::uint8_t* bytes) HWY_ATTR {
      const float* scale = format == Format::int4 ? rows[s].scales + group : nullptr;
      add_group<format, has_vnni>(bytes, scale, x, first * groups + group, groups, sums[s]);
    };
    for (std::int64_t group = 0; group < whole_groups; ++group) {
      HWY_UNROLL(8) for (int s = 0; s < streams; ++s) {
        const std::uint8_t* bytes = rows[s].values + group * size;
        for (int i = 0; i < size; i += line_bytes) prefetch_after<streams>(bytes + i);
        add(s, group, bytes);
      }
    }
    HWY_UNROLL(8) for (int s = 0; s < streams; ++s) {
      for_groups<format>(rows[s], whole_groups, groups,
                         [&](auto group, auto bytes) HWY_ATTR { add(s, group, bytes); });
      const float scale = format == Format::int4 ? 1 : scale_at<format>(rows[s], 0);
      for (int b = 0; b < batch; ++b) results[b][index(s)] = sum_of(sums[s][b]) * scale;
    }
  }
  for (int b = 0; b < batch; ++b) store_halves(results[b], w.rows, y + (first + b) * y_stride);
}

template <Format format, bool has_vnni>
void multiply_rows(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride) {
  // Several passes take so few rows that they are still in the cache for the next.
  const std::int64_t step = x.batch == 1 || x.batch == 4 ? most_block_rows : 32;
  for (std::int64_t row = 0; row < w.rows; row += step) {
    const Matrix block = w.slice(row, std::min(step, w.rows - row));
    int b = 0;
    for (; b + 4 <= x.batch; b += 4)
      multiply_block<format, has_vnni, 4>(block, x, b, y + row, y_stride);
    for (; b < x.batch; ++b) multiply_block<format, has_vnni, 1>(block, x, b, y + row, y_stride);
  }
}

void multiply_few_target(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride) {
  with_format(w.format, [&](auto format) HWY_ATTR {
    constexpr bool may_use_vnni = HWY_TARGET <= HWY_AVX3 && is_integer(format);
    if (__builtin_cpu_supports("avx512vnni")) {
      multiply_rows<format, may_use_vnni>(w, x, y, y_stride);
    } else {
      multiply_rows<format, false>(w, x, y, y_stride);
    }
  });
}

void narrow_target(const float* from, std::int64_t count, Half* to) {
  store_halves(from, count, to);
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
  if (!is_integer(format)) return;
  for (std::int64_t i = 0; i < groups; ++i)
    round_group(&inputs.values[i * group_weights], inputs.groups[i]);
}

std::uint32_t sum_words_target(const std::uint32_t* data, std::int64_t count) {
  const hn::CappedTag<std::uint32_t, 16> tag;
  auto total = hn::Zero(tag);
  const std::int64_t run = count / most_streams;
  for (std::int64_t line = 0; line < run; line += 16) {
    for (const std::uint32_t* at = data + line; at < data + count; at += run) {
      prefetch_after<most_streams>(at);
      for (int i = 0; i < 16; i += lanes) total = hn::Add(total, hn::LoadU(tag, at + i));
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
HWY_EXPORT(narrow_target);
HWY_EXPORT(sum_words_target);

void prepare_inputs(const Matrix& x, Format format, FewInputs& inputs) {
  HWY_DYNAMIC_DISPATCH(prepare_inputs_target)(x, format, inputs);
}

void multiply_few(const Matrix& w, const FewInputs& x, Half* y, std::int64_t y_stride) {
  HWY_DYNAMIC_DISPATCH(multiply_few_target)(w, x, y, y_stride);
}

void dequantize(const Matrix& w, float* out) { HWY_DYNAMIC_DISPATCH(dequantize_target)(w, out); }

void narrow(const float* from, std::int64_t count, Half* to) {
  HWY_DYNAMIC_DISPATCH(narrow_target)(from, count, to);
}

std::uint32_t sum_words(const std::uint32_t* words, std::int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_words_target)(words, count);
}

}  // namespace memprof::kernels::cpu
#endif
