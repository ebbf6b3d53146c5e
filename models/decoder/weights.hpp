// The kinds of module that hold weights, and where their values come from.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/kernels.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/formats/checkpoint.hpp"

namespace memprof::decoder {

at::ScalarType scalar_type(Dtype dtype);

/// The only module that knows about quantisation.
struct Linear {
  /// [rows, columns]. Undefined when `packed` is set.
  at::Tensor weight;
  /// A view of it as [columns, rows].
  at::Tensor transposed;
  /// What the kernels read. It points into one of the next two.
  std::optional<kernels::Matrix> packed;
  std::optional<kernels::QuantizedWeight> quantized;
  /// A stored format's tensors, each with the parts along its first dimension. They exist only on
  /// the virtual GPU, where our kernels go through the motions and read nothing.
  std::vector<at::Tensor> stored;
  at::Tensor bias;

  /// [n, columns] -> [n, rows]
  at::Tensor operator()(const at::Tensor& x) const;
  /// y[n, count] = x[n, columns] times `count` rows from `first_row`, with no bias.
  void multiply_rows(const at::Tensor& x, std::int64_t first_row, at::Tensor y) const;
  /// [rows, columns] in the activations' `type`: the weight itself, or a dequantised copy.
  at::Tensor dense(at::ScalarType type) const;
};

struct Norm {
  NormKind kind = NormKind::rms;
  double epsilon = 0;
  at::Tensor weight;
  at::Tensor bias;

  at::Tensor operator()(const at::Tensor& x) const;
  Norm without_weight() const { return {.kind = NormKind::rms_fp32, .epsilon = epsilon}; }
};

/// Makes each module directly in its final dtype on its device, and fills it a few MiB at a time.
struct Loader {
  c10::Device device = c10::kCPU;
  Dtype dtype = Dtype::fp32;
  /// Null for synthetic weights.
  const Checkpoint* checkpoint = nullptr;
  /// False on the virtual GPU, whose memory holds nothing.
  bool has_values = true;
  /// Of what is not quantised. The Decoder sets it, from `dtype` and the model.
  at::ScalarType floats = at::kFloat;

  Linear load(const LinearSpec& spec) const;
  Norm load(const NormSpec& spec) const;
  at::Tensor load(const TensorSpec& spec) const;

  template <class Spec>
  auto load(const std::vector<Spec>& specs) const {
    std::vector<decltype(load(specs[0]))> modules;
    modules.reserve(specs.size());
    for (const Spec& spec : specs) modules.push_back(load(spec));
    return modules;
  }
};

}  // namespace memprof::decoder
