// The part of a layer through which tokens see each other. Each kind of attention is one.
#pragma once

#include <set>
#include <string>

#include "models/decoder/kv_cache.hpp"
#include "models/decoder/positions.hpp"
#include "models/decoder/weights.hpp"

namespace memprof::decoder {

/// The names of the attention kernels that ran: flash, efficient, math or eager.
using KernelLog = std::set<std::string>;

struct AttentionInputs {
  const RunnerOptions& options;
  std::int64_t batch;
  std::int64_t past;
  const at::Tensor& mask;
  /// Null for a layer without RoPE.
  const Rotation* rotation;
  /// May be null.
  KernelLog* kernels;
  /// What is put here lives until the last layer has run.
  std::vector<at::Tensor>* held = nullptr;
};

struct AttentionOutput {
  at::Tensor values;
  /// Eager attention's probabilities. Transformers holds them until the layer ends.
  at::Tensor probabilities;
};

/// Its spec must outlive it.
class Mixer {
 public:
  Mixer() = default;
  Mixer(const Mixer&) = delete;
  Mixer& operator=(const Mixer&) = delete;
  virtual ~Mixer() = default;

  /// The cache of sequences that have no tokens yet. `options` are the activations'.
  virtual LayerCache start(const Workload& workload, at::TensorOptions options) const = 0;

  /// `x` is [batch * tokens, hidden], and so are the values that it returns.
  virtual AttentionOutput operator()(const at::Tensor& x, const AttentionInputs& in,
                                     LayerCache& cache) const = 0;
};

}  // namespace memprof::decoder
