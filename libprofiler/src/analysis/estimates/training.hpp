// The changes that could be made to a training step.
#pragma once

#include "analysis/estimates/step.hpp"

namespace memprof {

/// For a trainer that generates what it learns from.
std::vector<EstimatedChange> changes_of_rollouts(const Training& facts);
std::vector<EstimatedChange> changes_on_one_card(const Training& facts);
/// In DeepSpeed's own settings.
std::vector<EstimatedChange> changes_of_zero(const Training& facts);

/// False if there is no such model.
bool drop_reference(EstimatedStep& step);

/// Over so many cards: with FSDP, and with ZeRO.
EstimatedChange sharding_over(std::int64_t ranks);
EstimatedChange zero_over(std::int64_t ranks);

}  // namespace memprof
