// The operators that have a price, by their shapes, and the work that each is for a card.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "base/json.hpp"
#include "hardware/catalogue.hpp"

namespace memprof::ops {

/// What a matrix product multiplies. The `_weights` kinds widen their weights as they read them.
enum class Arithmetic : std::uint8_t {
  fp32,
  half,
  byte_weights,
  nibble_weights,
  int8,
  fp8,
  fp8_blocks,
  fp4,
};

/// An elementwise operator, a copy or a reduction.
struct Pass {
  double elements = 0;
  /// Read and written.
  double bytes = 0;
  /// It broadcasts, gathers or converts, and so takes one element at a time.
  bool strided = false;
};

/// `matrices` products of [rows, inputs] and [inputs, outputs], in one kernel.
struct Matmul {
  double rows = 0;
  double outputs = 0;
  double inputs = 0;
  double matrices = 1;
  Arithmetic arithmetic = Arithmetic::half;
  /// Of a convolution's kernel: so many rows share each input.
  double taps = 1;
};

enum class AttentionKernel : std::uint8_t {
  tuned,  ///< A serving engine's own for the card.
  flash,
  efficient,
  math,  ///< SDPA without a fused kernel.
};

struct Attention {
  AttentionKernel kernel = AttentionKernel::tuned;
  double batch = 0;
  double heads = 0;
  double kv_heads = 0;
  double queries = 0;
  double keys = 0;
  /// The mean number of keys that a query is multiplied by: fewer, where a kernel skips any.
  double attended = 0;
  double key_dim = 0;
  double value_dim = 0;
  /// Of one head's key and value.
  double cached_bytes = 0;
};

/// A serving engine's fused layer of gated experts.
struct Experts {
  double tokens = 0;
  double hidden = 0;
  double width = 0;
  double count = 0;
  double per_token = 0;
  Arithmetic arithmetic = Arithmetic::half;
};

struct AllReduce {
  double bytes = 0;
  double ranks = 0;
  /// A serving engine's own kernel. Else NCCL's.
  bool tuned = false;
};

using Operator = std::variant<Pass, Matmul, Attention, Experts, AllReduce>;

/// From {"matmul": {"rows": 1, ...}}. Throws InputError.
Operator read_operator(const Json& json);

/// For SDPA, as LibTorch chooses.
AttentionKernel choose_kernel(const Attention& shape, const Gpu& gpu, Dtype dtype, bool masked);

/// How many experts `tokens` are expected to reach, if they choose evenly.
double experts_reached(double count, double per_token, double tokens);

/// Python's work for a layer's modules and its cache, whatever they launch. It makes six families'
/// times above the virtual GPU proportional to their calls, within 10%.
inline constexpr double calls_of_layer = 16;
/// And bitsandbytes' around one product, timed in the same way.
inline constexpr double calls_of_bnb_8bit = 20;
inline constexpr double calls_of_bnb_4bit = 7;
/// LLM.int8's default threshold adds these, counted in bitsandbytes' int8_vectorwise_quant and
/// int8_mixed_scaled_mm: it finds the outlying columns, and multiplies by them in 16 bits.
inline constexpr double calls_of_bnb_outliers = 14;

/// And Transformers' around a product in blocks of FP8, which launches two Triton kernels: from
/// Qwen's rates for Qwen3-8B in both dtypes.
inline constexpr double calls_of_fp8_blocks = 25;

/// What an operator asks of the curve of its kind.
struct Demand {
  std::string kind;
  double bytes = 0;
  double flops = 0;
  /// The host's work to launch it eagerly, where an elementwise operator's is 1.
  double host_calls = 1;
};
Demand demand_of(const Operator& op, const Gpu& gpu);

}  // namespace memprof::ops
