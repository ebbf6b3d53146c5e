// Steps of a decode on the CPU that ATen spells out in many operators. Each matrix has flushed the
// caches by then, so that their dispatch would take a tenth of the time.
#pragma once

#include <ATen/core/Tensor.h>

namespace memprof::kernels {

inline bool is_cpu_half(const at::Tensor& x) { return x.is_cpu() && x.scalar_type() == at::kHalf; }

/// Over the last dimension, in FP32.
at::Tensor rms_norm(const at::Tensor& x, const at::Tensor& weight, double epsilon);

/// x * cos + (x with its halves swapped) * sin, for [batch, heads, 1, width] at one position.
at::Tensor rotate_token(const at::Tensor& x, const at::Tensor& cos, const at::Tensor& sin);

}  // namespace memprof::kernels
