// A successor to fused_matmul that no card has run yet. Only the checks and benchmarks launch it.
#pragma once

#include "kernels/cuda/device_code.cuh"

namespace memprof::kernels::cuda {

/// Tiles of weights that share each load of the inputs.
inline constexpr int row_tiles = 2;

__device__ inline int least(int a, int b) { return a < b ? a : b; }

/// Two of multiply_tile, which are one instruction from Ampere on.
__device__ inline void multiply_pair(float (&sums)[4], const unsigned* upper, const unsigned* lower,
                                     const unsigned* inputs) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(inputs[0]), "r"(inputs[1]));
#else
  multiply_tile(sums, upper[0], lower[0], inputs[0]);
  multiply_tile(sums, upper[1], lower[1], inputs[1]);
#endif
}

/// (word & mask) | bits, in one instruction.
__device__ inline unsigned masked_under(unsigned word, unsigned mask, unsigned bits) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
#else
  return (word & mask) | bits;
#endif
}

/// Pairs a word's bytes 0 and 2, then 1 and 3, which takes no permutation. Under 0x6400 a low half
/// is 1024 + q, and under 0x5400 a high one is 64 + q.
__device__ inline Halves unpack_alternate(const uint4& packed, int part) {
  const unsigned words[4] = {packed.x, packed.y, packed.z, packed.w};
  const unsigned base = part == 0 ? 0x64006400U : 0x54005400U;
  const unsigned zero = base + (0x00010001U * int4_zero << (4 * part));
  Halves result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const unsigned biased =
        masked_under(words[i / 2] >> (8 * (i % 2)), 0x000F000FU << (4 * part), base);
    result.pairs[i] = as_bits(__hsub2(as_half2(biased), as_half2(zero)));
  }
  return result;
}

/// Inputs in that order.
__device__ inline Halves alternate(const Halves& inputs) {
  Halves result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    result.pairs[i] = __byte_perm(inputs.pairs[i / 2 * 2], inputs.pairs[i / 2 * 2 + 1],
                                  i % 2 == 0 ? 0x5410 : 0x7632);
  }
  return result;
}

/// Adds up the warps' sums. A row's scale is applied here, unless each of its groups had one.
template <bool grouped, int tiles>
__device__ inline void store_sums(const float (&sums)[row_tiles][tiles][4], const Weights& w,
                                  int batch, __half* y) {
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = thread / warp_lanes;
  const int g = thread % warp_lanes / 4;
  const int t = thread % 4;
  constexpr int block_rows = row_tiles * tile_rows;
  __shared__ float by_warp[block_warps][tiles * tile_batch][block_rows + 4];
#pragma unroll
  for (int k = 0; k < row_tiles * tiles * 4; ++k) {
    const int r = k / (tiles * 4);
    by_warp[warp][k / 4 % tiles * tile_batch + 2 * t + k % 2][r * tile_rows + g + k % 4 / 2 * 8] =
        sums[r][k / 4 % tiles][k % 4];
  }
  __syncthreads();

  const int row = static_cast<int>(blockIdx.x) * block_rows + thread % block_rows;
  if (row >= w.rows) return;
  for (int input = thread / block_rows; input < batch; input += block_threads / block_rows) {
    float total = 0;
#pragma unroll
    for (int i = 0; i < block_warps; ++i) total += by_warp[i][input][thread % block_rows];
    y[std::int64_t{input} * w.rows + row] =
        __float2half(grouped ? total : total * __ldg(w.scales + row));
  }
}

/// As the aligned fused_matmul, but a block owns row_tiles tiles of rows.
template <Format format, int tiles>
__global__ void __launch_bounds__(block_threads)
    candidate_matmul(Weights w, const __half* x, int batch, __half* y) {
  constexpr bool grouped = format == Format::int4;
  constexpr int parts = grouped ? 2 : 1;
  constexpr int chunks_in_flight = 2;
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = thread / warp_lanes;
  const int g = thread % warp_lanes / 4;
  const int t = thread % 4;
  const int first_row = static_cast<int>(blockIdx.x) * row_tiles * tile_rows;
  const int chunks = (w.row_bytes + group_bytes - 1) / group_bytes;

  // A row or an input past the end reads the last again, and its sums are not stored.
  int rows[2 * row_tiles];
  const __half* inputs[tiles];
#pragma unroll
  for (int r = 0; r < 2 * row_tiles; ++r) rows[r] = least(first_row + g + 8 * r, w.rows - 1);
#pragma unroll
  for (int i = 0; i < tiles; ++i)
    inputs[i] = x + std::int64_t{least(i * tile_batch + g, batch - 1)} * w.columns;

  float sums[row_tiles][tiles][4] = {};
  for (int base = warp; base < chunks; base += block_warps * chunks_in_flight) {
    uint4 packed[chunks_in_flight][2 * row_tiles];
    float scales[chunks_in_flight][2 * row_tiles];
#pragma unroll
    for (int k = 0; k < chunks_in_flight * 2 * row_tiles; ++k) {
      const int chunk = least(base + k / (2 * row_tiles) * block_warps, chunks - 1);
      const std::int64_t row = rows[k % (2 * row_tiles)];
      // Past a row's end, the inputs are zeros.
      const int offset = least(chunk * group_bytes + 16 * t, w.row_bytes - 16);
      packed[k / (2 * row_tiles)][k % (2 * row_tiles)] =
          __ldcs(reinterpret_cast<const uint4*>(w.values + row * w.row_bytes + offset));
      scales[k / (2 * row_tiles)][k % (2 * row_tiles)] =
          grouped ? __ldg(w.scales + row * w.scales_per_row + chunk) : 1;
    }
#pragma unroll
    for (int i = 0; i < chunks_in_flight; ++i) {
      const int chunk = base + i * block_warps;
      if (chunk >= chunks) break;
      float partial[row_tiles][tiles][4] = {};
#pragma unroll
      for (int part = 0; part < parts; ++part) {
        Halves loaded[tiles];
#pragma unroll
        for (int tile = 0; tile < tiles; ++tile) {
          loaded[tile] = load_inputs<true>(
              inputs[tile], (chunk * parts + part) * group_bytes + 16 * t, w.columns);
          if (grouped) loaded[tile] = alternate(loaded[tile]);
        }
#pragma unroll
        for (int r = 0; r < row_tiles; ++r) {
          const auto halves = [&](const uint4& bytes) {
            return grouped ? unpack_alternate(bytes, part) : unpack<format>(bytes, part);
          };
          const Halves upper = halves(packed[i][2 * r]);
          const Halves lower = halves(packed[i][2 * r + 1]);
#pragma unroll
          for (int k = 0; k < 8 * tiles; k += 2) {
            multiply_pair(grouped ? partial[r][k / 8] : sums[r][k / 8], &upper.pairs[k % 8],
                          &lower.pairs[k % 8], &loaded[k / 8].pairs[k % 8]);
          }
        }
      }
#pragma unroll
      for (int k = 0; grouped && k < row_tiles * tiles * 4; ++k) {
        const int r = k / (tiles * 4);
        sums[r][k / 4 % tiles][k % 4] +=
            partial[r][k / 4 % tiles][k % 4] * scales[i][2 * r + k % 4 / 2];
      }
    }
  }

  store_sums<grouped>(sums, w, batch, y);
}

}  // namespace memprof::kernels::cuda
