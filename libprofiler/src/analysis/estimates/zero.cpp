// What DeepSpeed's own settings do to a step.
#include <fmt/format.h>

#include "analysis/estimates/training.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

/// Of a weight or a gradient.
constexpr double half_bytes = 2;
/// On the host: the 32-bit weight, both moments and the gradient, and the gradient as it arrives.
constexpr double offloaded_state_bytes = 18;
/// The defaults of sub_group_size and stage3_max_live_parameters, and of
/// stage3_prefetch_bucket_size.
constexpr double default_elements = 1e9;
constexpr double prefetched_elements = 5e7;
constexpr std::int64_t small_sub_group = 100'000'000;
constexpr std::int64_t small_bucket = 50'000'000;

Zero& zero_of(EstimatedStep& step) {
  return step.facts.zero ? *step.facts.zero : step.facts.zero.emplace();
}

double all_trainable(const EstimatedStep& step) {
  return step.facts.trainable_parameters * step.shards();
}

/// The weights that are there when no layer is gathered.
std::int64_t resident_weights(const EstimatedStep& step) {
  return std::ranges::min(step.points, {},
                          [](const RoleSplit& p) { return p[Role::weights]; })[Role::weights];
}

void cap(std::int64_t& bytes, double most) {
  bytes = std::min<std::int64_t>(bytes, std::llround(most));
}
void lessen(std::int64_t& bytes, double by) {
  bytes = std::max<std::int64_t>(0, bytes - std::llround(by));
}

bool is_update(const RoleSplit& point) { return point[Role::optimizer_temporaries] > 0; }

/// To a later stage, or over more ranks.
bool partition(EstimatedStep& step, std::int64_t stage, std::int64_t ranks) {
  Training& t = step.facts;
  Zero& zero = zero_of(step);
  if (ranks < 2 || (stage <= zero.stage && ranks == t.ranks)) return false;
  const double parameters = all_trainable(step);
  const double shard = parameters / ranks;
  const double gradients = zero.offloads_optimizer ? 0 : half_bytes * shard;
  const double weights = resident_weights(step) * step.shards();
  step.scale({Role::optimizer_state}, (zero.stage > 0 ? 1.0 * t.ranks : 1) / ranks);
  for (RoleSplit& point : step.points) {
    // The update widens its gradients to 32 bits, from a 16-bit copy.
    cap(point[Role::optimizer_temporaries],
        6 * (stage == 3 ? std::min(shard, default_elements) : shard));
    const double arriving =
        is_update(point)
            ? 0
            : std::max(t.head_parameters, zero.offloads_optimizer ? zero.bucket_elements : 0);
    cap(point[Role::gradients], gradients + half_bytes * arriving);
    if (stage < 3) continue;
    lessen(point[Role::weights], weights / step.shards() - weights / ranks);
    if (zero.stage == 3) continue;
    // These buffers now last from step to step.
    point[Role::gradients] =
        std::max<std::int64_t>(point[Role::gradients], std::llround(gradients));
    point[Role::communication] =
        std::max<std::int64_t>(point[Role::communication], half_bytes * zero.bucket_elements);
    if (point[Role::saved_activations] > 0)
      point[Role::weights] += std::llround(std::min(weights, half_bytes * default_elements));
  }
  t.sharded = (zero.stage = stage) == 3;
  t.ranks = ranks;
  t.trainable_parameters = std::llround(parameters / step.shards());
  zero.sub_group_elements = std::llround(stage == 3 ? std::min(shard, default_elements) : shard);
  return true;
}

bool offload_optimizer(EstimatedStep& step) {
  Zero& zero = zero_of(step);
  if (zero.stage == 0 || zero.offloads_optimizer) return false;
  const double shard = all_trainable(step) / step.facts.ranks;
  for (RoleSplit& point : step.points) {
    if (zero.stage == 3 || is_update(point)) lessen(point[Role::gradients], half_bytes * shard);
    // Stage 3 narrows each updated sub-group on the card.
    cap(point[Role::optimizer_temporaries], zero.stage == 3 ? 4 * zero.sub_group_elements : 0);
    point[Role::optimizer_state] = 0;
  }
  step.offloaded_bytes += offloaded_state_bytes * shard;
  return zero.offloads_optimizer = true;
}

bool offload_parameters(EstimatedStep& step) {
  Zero& zero = zero_of(step);
  if (zero.stage < 3 || zero.offloads_parameters) return false;
  const std::int64_t resident = resident_weights(step);
  step.add(Role::weights, -resident);
  if (zero.offloads_optimizer) {
    step.scale({Role::optimizer_temporaries}, 0);
  } else {
    // PyTorch narrows a copy on the side that receives it, so a 32-bit sub-group comes whole.
    step.offloaded_bytes += 4 * zero.sub_group_elements;
  }
  // With the buffer through which they pass.
  step.offloaded_bytes += 2 * resident;
  return zero.offloads_parameters = true;
}

bool release_layers(EstimatedStep& step) {
  const Training& t = step.facts;
  if (zero_of(step).stage < 3 || t.layers == 0) return false;
  const double gathered =
      std::max(t.head_parameters, t.linear_parameters / t.layers) + prefetched_elements;
  const double most = resident_weights(step) + half_bytes * gathered;
  if (step.most(Role::weights) < 2 * most - resident_weights(step)) return false;
  for (RoleSplit& point : step.points) cap(point[Role::weights], most);
  return true;
}

bool shrink_sub_groups(EstimatedStep& step) {
  Zero& zero = zero_of(step);
  // A sub-group ends with the parameter that fills it.
  const std::int64_t elements = small_sub_group + step.facts.head_parameters / step.shards();
  if (zero.stage < 3 || zero.sub_group_elements <= 2 * elements) return false;
  step.scale({Role::optimizer_temporaries}, 1.0 * elements / zero.sub_group_elements);
  zero.sub_group_elements = elements;
  return true;
}

bool shrink_bucket(EstimatedStep& step) {
  Zero& zero = zero_of(step);
  if (zero.stage == 0 || zero.bucket_elements <= 2 * small_bucket) return false;
  for (RoleSplit& point : step.points) {
    if (point[Role::communication] >= half_bytes * zero.bucket_elements)
      lessen(point[Role::communication], half_bytes * (zero.bucket_elements - small_bucket));
  }
  zero.bucket_elements = small_bucket;
  return true;
}

EstimatedChange zero_setting(std::string action, const std::string& setting,
                             std::function<bool(EstimatedStep&)> apply) {
  return {.action = std::move(action),
          .setting = setting + " in zero_optimization",
          .apply = std::move(apply),
          .library = "deepspeed"};
}

}  // namespace

std::vector<EstimatedChange> changes_of_zero(const Training& facts) {
  if (!facts.zero) return {};
  const auto to_stage = [&](std::int64_t stage) {
    return zero_setting(
        fmt::format("ZeRO stage {}", stage), fmt::format(R"("stage": {})", stage),
        [=](EstimatedStep& step) { return partition(step, stage, step.facts.ranks); });
  };
  const std::string to_host = R"({"device": "cpu", "pin_memory": true})";
  return {
      to_stage(3),
      to_stage(2),
      zero_setting("offloading the optimiser", R"("offload_optimizer": )" + to_host,
                   offload_optimizer),
      zero_setting("offloading the weights", R"("offload_param": )" + to_host, offload_parameters),
      zero_setting("releasing each layer after its use", R"("stage3_max_reuse_distance": 0)",
                   release_layers),
      zero_setting("smaller sub-groups", fmt::format(R"("sub_group_size": {})", small_sub_group),
                   shrink_sub_groups),
      zero_setting("a smaller bucket of gradients",
                   fmt::format(R"("reduce_bucket_size": {})", small_bucket), shrink_bucket),
  };
}

EstimatedChange zero_over(std::int64_t ranks) {
  EstimatedChange change = zero_setting(
      fmt::format("ZeRO stage 3 over {} GPUs", ranks), R"("stage": 3)",
      [=](EstimatedStep& step) { return ranks > step.facts.ranks && partition(step, 3, ranks); });
  change.setting += fmt::format(", under torchrun --nproc-per-node {}", ranks);
  return change;
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
