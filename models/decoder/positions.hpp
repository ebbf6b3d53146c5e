// What each pass over the model works out once for all its layers: rotations and masks.
#pragma once

#include <ATen/core/Tensor.h>

#include "memprof/workload.hpp"
#include "models/runtimes/runtime.hpp"

namespace memprof::decoder {

/// Both are [1 or batch, 1, tokens, rotated dimensions].
struct Rotation {
  at::Tensor cos;
  /// Negated in its first half.
  at::Tensor sin;
};

class Rope {
 public:
  Rope(const RopeSpec& spec, c10::Device device);

  /// `positions` is [tokens]. `length` is the sequence's, which picks LongRoPE's frequencies.
  Rotation rotation(const at::Tensor& positions, std::int64_t length, at::ScalarType dtype) const;

 private:
  double scale_;
  std::int64_t long_after_;
  at::Tensor frequencies_;
  at::Tensor long_frequencies_;
};

/// `x` is [batch, heads, tokens, head_dim]. See AttentionSpec::partial_rope.
at::Tensor rotate(const at::Tensor& x, const Rotation& rotation, bool partial);

/// The mask for tokens at `positions` after `past` others, or an undefined tensor where attention's
/// causal flag will do. It is Boolean, but additive for eager attention.
at::Tensor attention_mask(const at::Tensor& positions, std::int64_t past, std::int64_t window,
                          const Workload& workload, at::ScalarType dtype);

}  // namespace memprof::decoder
