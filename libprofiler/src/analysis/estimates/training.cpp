// A training step, and the changes that are worth weighing for it.
#include "analysis/estimates/training.hpp"
#include "analysis/estimates/estimates.hpp"
#include "profile/finalise.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

EstimatedStep step_of(const Run& run) {
  const Memory& m = run.memory;
  EstimatedStep step{.facts = run.training.value_or(Training{}),
                     .trainable_bytes = m.trainable_weights_bytes.value_or(0),
                     .points = {RoleSplit::of(m.roles_at_peak)}};
  step.reference_bytes = step.facts.rollouts.value_or(Rollouts{}).reference_bytes;
  for (const HighPoint& point : m.high_points) step.points.push_back(RoleSplit::of(point.roles));
  // The backward pass through the first layer, where every gradient exists.
  RoleSplit late = step.points[0];
  late[Role::gradients] = std::max(step.most(Role::gradients), m.gradients_bytes.value_or(0));
  late[Role::optimizer_state] = step.most(Role::optimizer_state);
  late[Role::saved_activations] =
      step.most(Role::saved_activations) / std::max<std::int64_t>(1, step.facts.layers);
  if (step.is_generating(late)) late[Role::kv_cache] = late[Role::activations] = 0;
  late[Role::logits] = late[Role::weight_copies] = late[Role::optimizer_temporaries] = 0;
  if (late.total() <= step.peak()) step.points.push_back(late);
  return step;
}

/// More cards are worth naming only if they get there.
EstimatedChange more_cards(const Run& run, const EstimatedStep& before) {
  constexpr std::int64_t few_cards = 4;
  const auto over = before.facts.zero ? &zero_over : &sharding_over;
  const auto is_enough = [&](std::int64_t ranks) {
    EstimatedStep step = before;
    return over(ranks).apply(step) &&
           before.peak() - step.peak() >= std::max(bytes_to_save(run), before.peak() / 10);
  };
  std::int64_t ranks = std::max<std::int64_t>(2, before.facts.ranks);
  while (ranks < gpus_in_a_machine && !is_enough(ranks) && (is_rerun(run) || is_enough(few_cards)))
    ranks *= 2;
  return over(ranks);
}

}  // namespace

std::vector<Recommendation> advise_training(const Run& run) {
  if (!run.memory.at_peak) return {};
  const EstimatedStep before = step_of(run);
  std::vector<EstimatedChange> changes = changes_of_rollouts(before.facts);
  for (const auto changes_of : {changes_on_one_card, changes_of_zero})
    std::ranges::move(changes_of(before.facts), std::back_inserter(changes));
  changes.emplace_back(more_cards(run, before)).takes_more_cards = true;
  return weigh(run, before, changes);
}

}  // namespace memprof
