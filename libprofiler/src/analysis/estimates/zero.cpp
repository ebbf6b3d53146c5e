#include "analysis/estimates/training.hpp"
namespace memprof {
std::vector<EstimatedChange> changes_of_zero(const Training&) { return {}; }
std::vector<EstimatedChange> changes_of_rollouts(const Training&) { return {}; }
EstimatedChange zero_over(std::int64_t ranks) { return sharding_over(ranks); }
}  // namespace memprof
