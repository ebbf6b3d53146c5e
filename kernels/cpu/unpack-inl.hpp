// How the CPU kernels read each format. Highway includes it once for each instruction set.
#if defined(MEMPROF_UNPACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MEMPROF_UNPACK_INL
#undef MEMPROF_UNPACK_INL
#else
#define MEMPROF_UNPACK_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace memprof::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, 16> floats;
constexpr hn::Rebind<std::int32_t, decltype(floats)> words;
constexpr hn::Rebind<hwy::float16_t, decltype(floats)> halves;
using Floats = hn::Vec<decltype(floats)>;
using Words = hn::Vec<decltype(words)>;
constexpr auto lanes = static_cast<int>(hn::MaxLanes(floats));

template <Format format>
constexpr std::int64_t bytes_of_group = row_bytes(format, group_weights);

/// Calls `use` with the format as a constant.
template <class Use>
HWY_INLINE void with_format(Format format, Use use) {
  if (format == Format::int8) use(std::integral_constant<Format, Format::int8>());
  if (format == Format::int4) use(std::integral_constant<Format, Format::int4>());
  if (format == Format::fp8) use(std::integral_constant<Format, Format::fp8>());
  if (format == Format::fp16) use(std::integral_constant<Format, Format::fp16>());
}

/// Calls `use(group, its bytes)` for some of a row's groups. The last is filled up with zeros.
template <Format format, class Use>
HWY_INLINE void for_groups(const Matrix& row, std::int64_t first, std::int64_t end, Use use) {
  constexpr std::int64_t size = bytes_of_group<format>;
  const std::int64_t bytes = row_bytes(format, row.columns);
  const std::int64_t whole = std::min(end, bytes / size);
  for (std::int64_t group = first; group < whole; ++group) use(group, row.values + group * size);
  if (whole == end) return;
  std::uint8_t tail[size] = {};
  std::memcpy(tail, row.values + whole * size, bytes % size);
  use(whole, tail);
}

template <class Byte>
HWY_INLINE Words widen(const std::uint8_t* bytes) {
  const hn::Rebind<Byte, decltype(floats)> narrow;
  return hn::PromoteTo(words, hn::LoadU(narrow, reinterpret_cast<const Byte*>(bytes)));
}

/// A group's weights from `column` on, without their scale.
template <Format format>
HWY_INLINE Floats levels_at(const std::uint8_t* group, int column) {
  if constexpr (format == Format::fp16) {
    return hn::PromoteTo(
        floats, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(group) + column));
  } else if constexpr (format == Format::int4) {
    const Words both = widen<std::uint8_t>(group + column % group_bytes);
    const Words one =
        column < group_bytes ? hn::And(both, hn::Set(words, 15)) : hn::ShiftRight<4>(both);
    return hn::ConvertTo(floats, hn::Sub(one, hn::Set(words, int4_zero)));
  } else if constexpr (format == Format::int8) {
    return hn::ConvertTo(floats, widen<std::int8_t>(group + column));
  } else {
    const Words wide = widen<std::int8_t>(group + column);
    // Moves the exponent and mantissa into FP32's places, and its bias from 7 to 127.
    const Words bits = hn::ShiftLeft<20>(hn::And(wide, hn::Set(words, 127)));
    const Floats normal = hn::BitCast(floats, hn::Add(bits, hn::Set(words, 120 << 23)));
    // With an exponent of 0 there is no leading 1, and then this is the smaller of the two.
    const Floats subnormal = hn::Sub(hn::Add(normal, normal), hn::Set(floats, 1.0F / 64));
    return hn::CopySignToAbs(hn::Min(normal, subnormal), hn::BitCast(floats, wide));
  }
}

template <Format format>
HWY_INLINE float scale_at(const Matrix& row, std::int64_t group) {
  return format == Format::fp16 ? 1 : row.scales[format == Format::int4 ? group : 0];
}

/// Writes those groups of a row to `out`.
template <Format format>
HWY_INLINE void unpack(const Matrix& row, std::int64_t first, std::int64_t end, float* out) {
  for_groups<format>(row, first, end, [&](std::int64_t group, const std::uint8_t* bytes) HWY_ATTR {
    const Floats scale = hn::Set(floats, scale_at<format>(row, group));
    HWY_UNROLL(32) for (int i = 0; i < group_weights; i += lanes) {
      hn::StoreU(hn::Mul(levels_at<format>(bytes, i), scale), floats,
                 out + (group - first) * group_weights + i);
    }
  });
}

/// `from` can be read up to a whole vector.
HWY_INLINE void store_halves(const float* from, std::int64_t count, Half* to) {
  for (std::int64_t i = 0; i < count; i += lanes) {
    hwy::float16_t some[lanes];
    hn::StoreU(hn::DemoteTo(halves, hn::LoadU(floats, from + i)), halves, some);
    if (i + lanes <= count) {
      std::memcpy(to + i, some, sizeof some);
    } else {
      std::memcpy(to + i, some, (count - i) * sizeof(Half));
    }
  }
}

}  // namespace memprof::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
