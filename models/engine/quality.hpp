// What quantisation costs: a quantised model's next-token distributions against the unquantised's.
#pragma once

#include <map>

#include "memprof/run.hpp"
#include "models/decoder/decoder.hpp"

namespace memprof::runner {

/// Holds only one model at a time. The reference's distributions are kept on the host.
class QualityJudge {
 public:
  /// Runs the unquantised model: over `tokens`, or if those are empty, over tokens that it samples
  /// from a fixed seed. It is in FP32 if that fits, and else in 16 bits. Throws RunError.
  QualityJudge(const ModelSpec& spec, decoder::Loader loader,
               const std::vector<std::int64_t>& tokens);

  /// `loader` differs from the constructor's in its dtype. Throws RunError.
  Quality judge(const ModelSpec& spec, const decoder::Loader& loader) const;

 private:
  void sample(const ModelSpec& spec, const decoder::Loader& loader);
  void read(const ModelSpec& spec, const decoder::Loader& loader);

  bool generated_;
  Dtype reference_ = Dtype::fp32;
  /// [sequences, positions], on the host.
  at::Tensor tokens_;
  /// [sequences, positions, vocabulary], on the host.
  at::Tensor log_probabilities_;
};

}  // namespace memprof::runner
