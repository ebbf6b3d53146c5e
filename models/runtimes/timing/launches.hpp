// What one pass of a model launches. The virtual decoder skips and fuses what does not change its
// memory, so these lists follow the model's shapes; a test holds them to the real Transformers.
#pragma once

#include <span>

#include "analysis/timing/gpu_clock.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

enum class Launcher : std::uint8_t {
  transformers,
  builtin,  ///< The decoder on a real card: Transformers' operators, and fewer on small tensors.
  graphs,   ///< A serving engine's fused kernels.
};

/// `tokens` of each of `sequences`, which follow `past` others.
struct ModelPass {
  /// One GPU's share.
  const ModelSpec& model;
  const Workload& workload;
  Launcher launcher;
  double sequences = 0;
  double tokens = 0;
  double past = 0;
  /// Positions of each sequence that get logits.
  double logits = 0;

  double rows() const { return sequences * tokens; }
  Dtype floats() const { return float_dtype(model, workload.dtype); }
  double float_bytes() const { return floats() == Dtype::fp32 ? 4 : 2; }
};

void add_eager_launches(GpuClock& clock, const ModelPass& pass);

/// A serving engine's kernels, by what their time depends on.
struct FusedClocks {
  /// The pass's rows.
  GpuClock& rows;
  /// Its sequences and their pasts.
  GpuClock& attention;
  /// The rows of all replicas that share them.
  GpuClock& experts;
  GpuClock& logits;
};
/// Each layer stands for so many.
void add_fused_launches(const FusedClocks& clocks, const ModelPass& pass,
                        std::span<const std::int64_t> layer_counts);

/// Causal attention over the keys that the window leaves, with a serving engine's kernel.
ops::Attention causal_attention(const ModelPass& pass, const Scoring& scoring,
                                std::int64_t kv_heads, std::int64_t key_dim,
                                std::int64_t value_dim);

/// The arithmetic of a matrix's products, where its format has a kernel.
ops::Arithmetic arithmetic_of(const ModelPass& pass, const LinearSpec& linear, const Gpu& gpu);
ops::Arithmetic float_arithmetic(const ModelPass& pass, const Gpu& gpu);

/// `times` products of `rows` inputs with `outputs` of the matrix's rows, as its method runs them.
void add_product(GpuClock& clock, const ModelPass& pass, const LinearSpec& linear, double rows,
                 double outputs, double times = 1);

inline constexpr const char* bitsandbytes_method = "bitsandbytes' own kernels";

/// Whose kernels a quantised model's times are those of. Empty for floats.
std::string product_method(const ModelSpec& model, Dtype dtype, Launcher launcher);

}  // namespace memprof
