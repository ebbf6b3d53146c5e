// What GRPO's own settings do to a step, which begins by generating its batch.
#include <fmt/format.h>

#include "analysis/estimates/training.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

/// Among the activations of generating: autocast's 16-bit copies of 32-bit matrices that train.
std::int64_t copies_in(const RoleSplit& point, const EstimatedStep& step) {
  const Training& t = step.facts;
  const bool has_copies =
      step.is_generating(point) && t.autocast && step.width() > 2 && step.trains_all();
  return has_copies
             ? std::min(point[Role::activations], 2 * (t.linear_parameters + t.head_parameters))
             : 0;
}

bool narrow_weights(EstimatedStep& step) {
  Training& t = step.facts;
  if (t.linear_bytes == 0 || step.width() <= 2 || t.sharded || t.zero || !step.trains_all())
    return false;
  for (RoleSplit& point : step.points) point[Role::activations] -= copies_in(point, step);
  step.scale({Role::weights, Role::gradients, Role::optimizer_state, Role::optimizer_temporaries,
              Role::communication},
             0.5);
  if (t.checkpointing) step.scale({Role::saved_activations}, 0.5);
  step.scale({Role::weight_copies}, 0);
  for (std::int64_t* bytes :
       {&t.linear_bytes, &t.hidden_bytes, &step.trainable_bytes, &step.reference_bytes})
    *bytes /= 2;
  return true;
}

bool shorten(EstimatedStep& step, std::int64_t dropped_tokens) {
  const Training& t = step.facts;
  if (dropped_tokens == 0 || t.tokens <= t.micro_batch * dropped_tokens) return false;
  const double share = 1 - 1.0 * t.micro_batch * dropped_tokens / t.tokens;
  for (RoleSplit& point : step.points) {
    if (!step.is_generating(point))
      point[Role::activations] = std::llround(share * point[Role::activations]);
  }
  step.scale({Role::kv_cache, Role::saved_activations}, share);
  step.scale({Role::logits}, 0.5);
  step.made.tokens = share;
  step.made.generating /= 2;
  return true;
}

bool generate_half(EstimatedStep& step, const Rollouts& rollouts) {
  const Training& t = step.facts;
  // It must hold whole micro-batches, and all of a prompt's completions.
  if (t.micro_batch == 0 || rollouts.per_prompt == 0 ||
      rollouts.sequences % (2 * t.micro_batch) != 0 ||
      rollouts.sequences * t.ranks % (2 * rollouts.per_prompt) != 0)
    return false;
  const std::int64_t gradients = step.most(Role::gradients);
  for (RoleSplit& point : step.points) {
    if (!step.is_generating(point)) continue;
    point[Role::activations] = (point[Role::activations] + copies_in(point, step)) / 2;
    point[Role::kv_cache] /= 2;
    // The second half is generated in the middle of a step.
    point[Role::gradients] = gradients;
  }
  step.made.generating *= 2;
  return true;
}

}  // namespace

bool drop_reference(EstimatedStep& step) {
  step.add(Role::weights, -step.reference_bytes);
  return std::exchange(step.reference_bytes, 0) > 0;
}

std::vector<EstimatedChange> changes_of_rollouts(const Training& facts) {
  if (!facts.rollouts) return {};
  const Rollouts rollouts = *facts.rollouts;
  const std::int64_t tokens = rollouts.completion_tokens / 2;
  return {
      {.action = fmt::format("completions of at most {} tokens", tokens),
       .setting = fmt::format("max_completion_length={}", tokens),
       .apply = [=](EstimatedStep& step) { return shorten(step, tokens); },
       .lossy = true},
      {.action = "no reference model, and so no KL term",
       .setting = "beta=0.0",
       .apply = drop_reference,
       .lossy = true},
      {.action = "16-bit weights",
       .setting = R"(model_init_kwargs={"dtype": "bfloat16"})",
       .apply = narrow_weights,
       .lossy = true},
      {.action = fmt::format("generating {} completions at a time", rollouts.sequences / 2),
       .setting = fmt::format("generation_batch_size={}", rollouts.sequences * facts.ranks / 2),
       .apply = [=](EstimatedStep& step) { return generate_half(step, rollouts); }},
  };
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
