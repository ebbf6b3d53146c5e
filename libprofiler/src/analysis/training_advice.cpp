#include "analysis/training_advice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "analysis/advice.hpp"
#include "base/units.hpp"
#include "profile/finalise.hpp"
#include "profile/roles.hpp"
#include "profile/runs.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

constexpr std::int64_t lora_rank = 16;
/// With their blocks' scales.
constexpr double adam_8bit_bytes = 2.03;
constexpr double nf4_bytes = 0.516;
/// The share of a card that an estimate must leave for fragmentation and for its own error.
constexpr double estimate_margin = 0.05;

/// A training step, as the instants that could be its peak. A change edits them all, so a saving
/// ends where another instant takes over.
struct TrainingStep {
  Training facts;
  std::int64_t trainable_bytes = 0;
  std::vector<RoleSplit> points;

  std::int64_t most(Role role) const {
    return std::ranges::max(points, {}, [&](const RoleSplit& p) { return p[role]; })[role];
  }
  std::int64_t peak() const { return std::ranges::max(points, {}, &RoleSplit::total).total(); }
  bool has_adam() const { return facts.optimizer.find("Adam") != std::string::npos; }
  bool is_8bit() const { return facts.optimizer.find("8bit") != std::string::npos; }
  /// Of the model that learns: a frozen one may stand beside it.
  bool trains_all() const {
    return 2 * facts.trainable_parameters * shards() >= facts.linear_parameters;
  }
  std::int64_t shards() const { return facts.sharded ? std::max<std::int64_t>(1, facts.ranks) : 1; }
  /// The bytes of a weight, and so of a hidden state.
  double width() const { return 1.0 * facts.linear_bytes / facts.linear_parameters; }
  bool is_in_a_layer(const RoleSplit& point) const {
    return point[Role::saved_activations] > 0 && 2 * point[Role::logits] <= most(Role::logits);
  }

  void scale(std::initializer_list<Role> roles, double factor) {
    for (RoleSplit& point : points) {
      for (const Role role : roles) point[role] = std::llround(factor * point[role]);
    }
  }
  /// So that its most is `bytes`.
  void resize(Role role, double bytes) {
    if (most(role) > 0) scale({role}, bytes / most(role));
  }
  void add(Role role, double bytes) {
    for (RoleSplit& point : points) point[role] += std::llround(bytes);
  }
  /// Each layer saves so many more 16-bit tensors as large as the hidden states.
  void save_more(double tensors) {
    if (facts.checkpointing) return;
    const double bytes = tensors * facts.layers * facts.hidden_bytes * 2 / width();
    resize(Role::saved_activations, most(Role::saved_activations) + bytes);
  }
  /// Under autocast, 32-bit adapters each copy their input. Without that, q, k and v share one, as
  /// do gate and up, and attention has saved that of o already.
  void share_adapters_inputs() {
    if (facts.autocast && !trains_all()) save_more(width() > 2 ? -1 : -4);
  }
};

TrainingStep step_of(const Run& run) {
  const Memory& m = run.memory;
  TrainingStep step{.facts = run.training.value_or(Training{}),
                    .trainable_bytes = m.trainable_weights_bytes.value_or(0),
                    .points = {RoleSplit::of(m.roles_at_peak)}};
  for (const HighPoint& point : m.high_points) step.points.push_back(RoleSplit::of(point.roles));
  // The backward pass through the first layer, where every gradient exists.
  RoleSplit late = step.points[0];
  late[Role::gradients] = std::max(step.most(Role::gradients), m.gradients_bytes.value_or(0));
  late[Role::optimizer_state] = step.most(Role::optimizer_state);
  late[Role::saved_activations] =
      step.most(Role::saved_activations) / std::max<std::int64_t>(1, step.facts.layers);
  late[Role::logits] = late[Role::weight_copies] = late[Role::optimizer_temporaries] = 0;
  if (late.total() <= step.peak()) step.points.push_back(late);
  return step;
}

bool checkpoint(TrainingStep& step) {
  Training& t = step.facts;
  if (t.checkpointing || t.layers < 2 || t.hidden_bytes == 0) return false;
  const std::int64_t layer = step.most(Role::saved_activations) / t.layers;
  for (RoleSplit& point : step.points) {
    if (step.is_in_a_layer(point)) point[Role::activations] += layer;
  }
  // Each layer's input, and what the last norm keeps.
  step.resize(Role::saved_activations, (t.layers + 3) * t.hidden_bytes);
  step.scale({Role::weight_copies}, 1.0 / t.layers);
  return t.checkpointing = true;
}

bool halve_batch(TrainingStep& step) {
  Training& t = step.facts;
  if (t.micro_batch < 2) return false;
  const std::int64_t half = t.micro_batch / 2;
  step.scale({Role::activations, Role::saved_activations, Role::logits, Role::kv_cache},
             1.0 * half / t.micro_batch);
  // They now last from one micro-batch to the next.
  const std::int64_t gradients = step.most(Role::gradients);
  for (RoleSplit& point : step.points) point[Role::gradients] = gradients;
  return true;
}

bool chunk_loss(TrainingStep& step) {
  // TRL's trainers chunk the loss where they can, and turn Liger's off.
  if (step.most(Role::logits) == 0 || step.facts.fused_loss || step.facts.trainer == "trl")
    return false;
  step.scale({Role::logits}, 1.0 / 16);
  return true;
}

bool fuse_optimizer(TrainingStep& step) {
  if (!step.has_adam() || step.facts.fused_optimizer || step.is_8bit() ||
      step.most(Role::optimizer_temporaries) == 0)
    return false;
  step.scale({Role::optimizer_temporaries}, 0);
  return true;
}

bool narrow_optimizer(TrainingStep& step) {
  const Training& t = step.facts;
  // Trainer keeps the state of embeddings in 32 bits.
  const double bytes =
      adam_8bit_bytes * (t.trainable_parameters - t.trainable_embedding_parameters) +
      8.0 * t.trainable_embedding_parameters;
  const std::int64_t state = step.most(Role::optimizer_state);
  if (!step.has_adam() || step.is_8bit() || t.sharded || (state > 0 && 1.05 * bytes >= state))
    return false;
  step.resize(Role::optimizer_state, bytes);
  step.scale({Role::optimizer_temporaries}, 0);
  return true;
}

bool adapt(TrainingStep& step) {
  Training& t = step.facts;
  if (!step.trains_all() || t.linear_features == 0 || step.trainable_bytes == 0) return false;
  t.trainable_parameters = lora_rank * t.linear_features / step.shards();
  t.trainable_embedding_parameters = 0;
  const std::int64_t bytes = 4 * t.trainable_parameters;
  step.scale(
      {Role::gradients, Role::optimizer_state, Role::optimizer_temporaries, Role::communication},
      1.0 * bytes / step.trainable_bytes);
  step.add(Role::weights, step.trainable_bytes = bytes);
  // Two frozen norms no longer save their results.
  step.save_more(-step.width());
  if (t.autocast) {
    step.save_more(step.width() > 2 ? 1 : 4);
  } else if (step.width() <= 2 && !t.checkpointing) {
    // Each adapter keeps its input in 32 bits, where the frozen layers give up theirs.
    const double more = 1.25 * t.tokens * t.linear_features;
    step.resize(Role::saved_activations, step.most(Role::saved_activations) + more);
  }
  return true;
}

bool quantise_base(TrainingStep& step) {
  const Training& t = step.facts;
  if (t.linear_bytes == 0) return false;
  adapt(step);
  step.share_adapters_inputs();
  step.add(Role::weights, (nf4_bytes * t.linear_parameters - t.linear_bytes) / step.shards());
  step.scale({Role::weight_copies}, 0);
  return true;
}

bool shard(TrainingStep& step, std::int64_t ranks) {
  const Training& t = step.facts;
  if (t.sharded || t.layers < 2 || t.linear_bytes == 0) return false;
  step.share_adapters_inputs();
  // Under mixed precision, Accelerate widens the shards that train to 32 bits.
  const double widening = t.autocast && step.trains_all() ? 4 / step.width() : 1;
  step.scale({Role::weights, Role::gradients, Role::optimizer_state, Role::optimizer_temporaries},
             widening / ranks);
  step.scale({Role::communication, Role::weight_copies}, 0);
  // The head is gathered for the loss, and else two layers at a time.
  for (RoleSplit& point : step.points) {
    if (point[Role::saved_activations] == 0) continue;
    const double gathered = step.is_in_a_layer(point) ? 2.0 * t.linear_parameters / t.layers
                                                      : static_cast<double>(t.head_parameters);
    point[Role::communication] = std::llround(gathered * (t.autocast ? 2 : step.width()));
  }
  return true;
}

struct TrainingChange {
  std::string action;
  /// With Trainer, and in a loop of the program's own. Empty where that takes another library.
  std::string setting;
  std::string own_loop;
  /// False if it does not apply.
  std::function<bool(TrainingStep&)> apply;
  bool lossy = false;
};

/// In the order in which they combine: a later one builds on what an earlier one has left.
std::vector<TrainingChange> changes_on_one_card(const Run& run) {
  const Training t = run.training.value_or(Training{});
  const bool has_transformers = !t.transformers.empty();
  const std::string checkpointing =
      has_transformers && version_order(t.transformers) < version_order("5.27")
          ? "gradient_checkpointing"
          : "activation_checkpointing";

  const std::string lora = fmt::format(
      R"(get_peft_model(model, LoraConfig(r={}, target_modules="all-linear")))", lora_rank);
  const bool has_adapters = !TrainingStep{.facts = t}.trains_all();
  const std::int64_t half = std::max<std::int64_t>(1, t.micro_batch / 2);
  const std::string nf4 =
      R"(from_pretrained(..., quantization_config=BitsAndBytesConfig(load_in_4bit=True, )"
      R"(bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, )"
      R"(bnb_4bit_compute_dtype="bfloat16")))";
  const std::int64_t parts = divide_up(t.micro_batch, half);
  return {
      {"QLoRA: 4-bit frozen weights", nf4 + (has_adapters ? "" : ", then " + lora),
       has_transformers ? nf4 + (has_adapters ? "" : ", then add adapters") : "", quantise_base,
       true},
      {fmt::format("LoRA of rank {}", lora_rank), lora, "", adapt, true},
      {"an 8-bit optimiser", R"(optim="adamw_8bit")", "", narrow_optimizer, true},
      {"a fused optimiser", R"(optim="adamw_torch_fused")", "Give the optimiser fused=True",
       fuse_optimizer},
      {"gradient checkpointing", checkpointing + "=True",
       has_transformers ? "model." + checkpointing + "_enable()"
                        : "Call each layer through torch.utils.checkpoint.checkpoint",
       checkpoint},
      {"a chunked loss",
       R"(use_liger_kernel=True, liger_kernel_config={"rope": False, "rms_norm": False, )"
       R"("swiglu": False})",
       "Call the head and the loss on slices of the tokens, each through "
       "torch.utils.checkpoint.checkpoint",
       chunk_loss},
      {fmt::format("a micro-batch of {}, accumulated", half),
       fmt::format("per_device_train_batch_size={}, with {} times the gradient_accumulation_steps",
                   half, parts),
       fmt::format("Call backward() on {} parts of the batch, and then step()", parts),
       halve_batch},
  };
}

Recommendation recommend(const Run& run, const TrainingChange& change, Bytes saved) {
  Recommendation advice{.action = change.action,
                        .baseline_run = run.id,
                        .saves = {.allocated_bytes = saved},
                        .lossy = change.lossy};
  if (!run.training || run.training->trainer != "none") {
    advice.settings["trainer"] = change.setting;
  } else if (!change.own_loop.empty()) {
    advice.settings["pytorch"] = change.own_loop;
  }
  return advice;
}

/// The fewest changes that save `bytes`, with the mildest of the lossy ones that is needed.
std::optional<Recommendation> combine(const Run& run, const TrainingStep& before,
                                      std::int64_t bytes) {
  const std::vector<TrainingChange> changes = changes_on_one_card(run);
  std::optional<std::tuple<std::ptrdiff_t, int, std::int64_t>> best;
  std::optional<Recommendation> chosen;
  for (unsigned set = 1; set < 1U << changes.size(); ++set) {
    TrainingStep step = before;
    std::vector<std::string> actions;
    std::vector<std::string> settings;
    std::vector<std::string> own_loop;
    std::ptrdiff_t harm = 0;
    for (std::ptrdiff_t i = 0; i < std::ssize(changes); ++i) {
      if ((set >> i & 1) == 0 || !changes[i].apply(step)) continue;
      actions.push_back(changes[i].action);
      settings.push_back(changes[i].setting);
      if (!changes[i].own_loop.empty()) own_loop.push_back(changes[i].own_loop);
      if (changes[i].lossy) harm = std::max(harm, std::ssize(changes) - i);
    }
    const std::int64_t saved = before.peak() - step.peak();
    const std::tuple rank(harm, static_cast<int>(actions.size()), -saved);
    if (actions.empty() || saved < bytes || (best && rank >= best)) continue;
    best = rank;
    chosen = recommend(
        run, {joined(actions, " + "), joined(settings, "; "), joined(own_loop, "; "), {}, harm > 0},
        saved);
    chosen->goal = Goal::fit;
  }
  return chosen;
}

}  // namespace

std::vector<Recommendation> advise_training(const Run& run) {
  if (!run.memory.at_peak) return {};
  const TrainingStep before = step_of(run);

  const std::int64_t to_save =
      std::llround(estimate_margin * run.device.capacity_bytes.value_or(0)) -
      run.memory.headroom_bytes.value_or(0);
  const auto saving = [&](const std::function<bool(TrainingStep&)>& apply) -> Bytes {
    TrainingStep step = before;
    return apply(step) ? Bytes(before.peak() - step.peak()) : std::nullopt;
  };
  const auto over = [](std::int64_t ranks) {
    return [=](TrainingStep& s) { return shard(s, ranks); };
  };
  std::int64_t ranks = std::max<std::int64_t>(2, before.facts.ranks);
  const std::int64_t enough = std::max(is_rerun(run) ? to_save : 0, before.peak() / 10);
  // More cards are worth naming only if they get there.
  while (ranks < 8 && saving(over(ranks)) < enough && (is_rerun(run) || saving(over(4)) >= enough))
    ranks *= 2;

  std::vector<TrainingChange> changes = changes_on_one_card(run);
  changes.push_back(
      {fmt::format("sharding over {} GPUs", ranks),
       fmt::format("fsdp=True, under torchrun --nproc-per-node {}", ranks),
       fmt::format("fully_shard each layer and then the model, under torchrun --nproc-per-node {}",
                   ranks),
       over(ranks)});
  std::vector<Recommendation> advice;
  for (const TrainingChange& change : changes) {
    if (const Bytes saved = saving(change.apply))
      advice.push_back(recommend(run, change, is_whole(run) ? saved : std::nullopt));
  }
  const auto together = is_rerun(run) && to_save > 0 ? combine(run, before, to_save) : std::nullopt;
  if (is_whole(run)) rank(advice, run);
  std::ranges::stable_partition(advice, [](const Recommendation& one) { return !one.lossy; });
  if (together) advice.insert(advice.begin(), *together);
  return advice;
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
