// What a server loads beside its model: a draft to speculate with, and slots for adapters.
#pragma once

#include "models/formats/source.hpp"

namespace memprof::pooled {

enum class Drafter : std::uint8_t {
  none,
  lookup,  ///< It finds its guesses in the text, and has no weights.
  mtp,     ///< The checkpoint's own layer for multi-token prediction.
  eagle,
  eagle3,
  model,  ///< A whole smaller model.
};

/// One GPU's share of what it adds. A table that it shares with `target` has no rows, and the
/// projection of the target's states is its `positions`. Throws InputError where `draft` is needed
/// and absent, or the target has no layer for multi-token prediction.
ModelSpec draft_share(Drafter drafter, const ModelSource& target,
                      const std::optional<ModelSource>& draft, const RunnerOptions& layout);

/// Both matrices of one adapter of that rank, for every projection and expert of one GPU's share.
std::int64_t adapter_elements(const ModelSpec& share, std::int64_t rank);

}  // namespace memprof::pooled
