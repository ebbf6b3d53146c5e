// Transformers' choice between copying each token's experts and sorting the tokens by expert.
#pragma once

#include "models/architecture/model_spec.hpp"

namespace memprof {

struct CardSpeed {
  double bytes_per_s = 0;
  int major_capability = 0;
};

/// Else PyTorch's grouped product is a loop on the host.
inline bool has_grouped_kernel(bool is_bf16, const CardSpeed& card) {
  return is_bf16 && (card.major_capability == 9 || card.major_capability == 10);
}

/// For one step of `tokens`, over a layer whose experts take `bytes` in all.
bool copying_seems_faster(const ExpertsSpec& experts, std::int64_t tokens, double bytes,
                          bool is_bf16, const CardSpeed& card);

}  // namespace memprof
