// One greedy generation over a random prompt. It never reads a value back from the device.
#pragma once

#include "models/decoder/decoder.hpp"

namespace memprof::runner {

class Generation {
 public:
  Generation(const decoder::Decoder& model, const Workload& workload, std::int64_t vocabulary,
             c10::Device device);

  /// `kernels` may be null.
  void prefill(decoder::KernelLog* kernels = nullptr);
  void decode(decoder::KernelLog* kernels = nullptr);

  /// Both of those, each inside its Phase.
  void run_in_phases(decoder::KernelLog* prefill_kernels, decoder::KernelLog* decode_kernels);

  decoder::Sequences& sequences() { return sequences_; }

 private:
  void choose_next(const at::Tensor& logits);

  const decoder::Decoder& model_;
  decoder::Sequences sequences_;
  /// [batch, length + 1], once the prompt is in.
  at::Tensor tokens_;
};

}  // namespace memprof::runner
