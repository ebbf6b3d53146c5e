// The dense MLP and the mixture of experts. Both map [tokens, hidden] to the same shape.
#pragma once

#include "models/decoder/weights.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/runtimes/timing/expert_copies.hpp"

namespace memprof::decoder {

class Mlp {
 public:
  Mlp(const MlpSpec& spec, const Loader& loader);
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  const MlpSpec& spec_;
  std::vector<Linear> inputs_;
  Linear output_;
};

/// Zeros for the CPU.
CardSpeed speed_of(c10::Device device);

struct ExpertStep {
  const ExecutionStyle& runtime;
  bool decodes;
  /// Whatever the runtime would do.
  bool always_copies = false;
};

/// Sorts the tokens by expert and multiplies each expert's run of them, as Transformers' grouped_mm
/// does. So the tensors' sizes do not depend on where the tokens go.
class Experts {
 public:
  Experts(const ExpertsSpec& spec, const Loader& loader);
  /// `shared` is the layer's dense MLP, or null. Where the runtime would, unquantised experts'
  /// weights are copied for each token instead, as Transformers' batched_mm does.
  at::Tensor operator()(const at::Tensor& tokens, const Mlp* shared, const ExpertStep& step) const;
  /// Gemma 4's: the router reads `residual`, and the experts get it through `norm`.
  at::Tensor as_branch(const at::Tensor& residual, const Norm& norm, const ExpertStep& step) const;

 private:
  /// Both are [tokens, experts for each].
  struct Choice {
    at::Tensor weights;
    at::Tensor experts;
  };

  at::Tensor router_logits(const at::Tensor& tokens) const;
  Choice choose(const at::Tensor& logits) const;
  /// The rows of `stacked`'s bias for these experts; undefined where it has none.
  at::Tensor biases_of(const Linear& stacked, const at::Tensor& experts) const;
  bool copies(const at::Tensor& tokens, const ExpertStep& step) const;
  at::Tensor route(const at::Tensor& tokens, const ExpertStep& step) const;
  at::Tensor apply(const at::Tensor& tokens, const Choice& choice, const ExpertStep& step) const;
  at::Tensor apply_copies(const at::Tensor& tokens, const at::Tensor& experts,
                          const at::Tensor& weights) const;
  std::vector<std::int64_t> count_tokens(const at::Tensor& chosen) const;

  const ExpertsSpec& spec_;
  bool has_values_;
  CardSpeed card_;
  Linear router_;
  Linear gate_up_;
  Linear down_;
  std::optional<Linear> shared_gate_;
  at::Tensor choice_bias_;
  std::vector<at::Tensor> scales_;
};

}  // namespace memprof::decoder
