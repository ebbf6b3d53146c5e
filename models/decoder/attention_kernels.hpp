// Calls SDPA's kernels directly, for what SDPA itself does not offer.
#pragma once

#include "models/decoder/attention.hpp"

namespace memprof::decoder {

struct Attended {
  at::Tensor values;
  /// The logarithm of each query's softmax denominator: FP32 [batch, heads, tokens].
  at::Tensor log_sums;
};

/// With the kernel that SDPA would take. `causal` aligns the last query with the last key.
Attended attend_with_sums(const Heads& h, const AttentionInputs& in, double scale, bool causal);

}  // namespace memprof::decoder
