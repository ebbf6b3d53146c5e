// What each of the usual changes does to a step.
#include <fmt/format.h>

#include "analysis/estimates/training.hpp"
#include "base/units.hpp"
#include "profile/finalise.hpp"
#include "profile/runs.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

constexpr std::int64_t lora_rank = 16;
/// With their blocks' scales.
constexpr double adam_8bit_bytes = 2.03;
constexpr double nf4_bytes = 0.516;

bool checkpoint(EstimatedStep& step) {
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

bool halve_batch(EstimatedStep& step) {
  Training& t = step.facts;
  if (t.micro_batch < 2) return false;
  const std::int64_t half = t.micro_batch / 2;
  const std::int64_t gradients = step.most(Role::gradients);
  for (RoleSplit& point : step.points) {
    // A whole step's completions are still generated at once.
    if (step.is_generating(point)) continue;
    for (const Role role :
         {Role::activations, Role::saved_activations, Role::logits, Role::kv_cache})
      point[role] = std::llround(1.0 * half / t.micro_batch * point[role]);
    // They now last from one micro-batch to the next.
    point[Role::gradients] = gradients;
  }
  step.made.batch_parts = 1.0 * t.micro_batch / half;
  return true;
}

bool chunk_loss(EstimatedStep& step) {
  // TRL's trainers chunk the loss where they can, and turn Liger's off.
  if (step.most(Role::logits) == 0 || step.facts.fused_loss || step.facts.trainer == "trl")
    return false;
  step.scale({Role::logits}, 1.0 / 16);
  return step.made.chunks_loss = true;
}

bool fuse_optimizer(EstimatedStep& step) {
  if (!step.has_adam() || step.facts.fused_optimizer || step.facts.zero || step.is_8bit() ||
      step.most(Role::optimizer_temporaries) == 0)
    return false;
  step.scale({Role::optimizer_temporaries}, 0);
  return step.made.fuses_optimizer = true;
}

bool narrow_optimizer(EstimatedStep& step) {
  const Training& t = step.facts;
  // Trainer keeps the state of embeddings in 32 bits.
  const double bytes =
      adam_8bit_bytes * (t.trainable_parameters - t.trainable_embedding_parameters) +
      8.0 * t.trainable_embedding_parameters;
  const std::int64_t state = step.most(Role::optimizer_state);
  if (!step.has_adam() || step.is_8bit() || t.sharded || t.zero ||
      (state > 0 && 1.05 * bytes >= state))
    return false;
  step.resize(Role::optimizer_state, bytes);
  step.scale({Role::optimizer_temporaries}, 0);
  return step.made.narrows_optimizer = true;
}

bool adapt(EstimatedStep& step) {
  Training& t = step.facts;
  if (!step.trains_all() || t.linear_features == 0 || step.trainable_bytes == 0) return false;
  t.trainable_parameters = lora_rank * t.linear_features / step.shards();
  t.trainable_embedding_parameters = 0;
  // TRL turns the adapters off in its place.
  drop_reference(step);
  // DeepSpeed narrows the adapters to the model's dtype, and its bucket keeps its size.
  const std::int64_t bytes = (t.zero ? 2 : 4) * t.trainable_parameters;
  const double share = 1.0 * bytes / step.trainable_bytes;
  step.scale({Role::gradients, Role::optimizer_state, Role::optimizer_temporaries}, share);
  if (!t.zero) step.scale({Role::communication}, share);
  step.add(Role::weights, step.trainable_bytes = bytes);
  // Two frozen norms no longer save their results.
  step.save_more(-step.width());
  if (t.autocast) {
    step.save_more(step.width() > 2 ? 1 : 4);
  } else if (step.width() <= 2 && !t.checkpointing && !t.zero) {
    // Each adapter keeps its input in 32 bits, where the frozen layers give up theirs.
    const double more = 1.25 * t.tokens * t.linear_features;
    step.resize(Role::saved_activations, step.most(Role::saved_activations) + more);
  }
  return true;
}

bool quantise_base(EstimatedStep& step) {
  const Training& t = step.facts;
  // ZeRO-3 cannot shard 4-bit weights as that setting stores them.
  if (t.linear_bytes == 0 || (t.zero && t.sharded)) return false;
  adapt(step);
  step.share_adapters_inputs();
  step.add(Role::weights, (nf4_bytes * t.linear_parameters - t.linear_bytes) / step.shards());
  step.scale({Role::weight_copies}, 0);
  return step.made.is_quantised = true;
}

bool shard(EstimatedStep& step, std::int64_t ranks) {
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
  step.made.shards = ranks;
  return true;
}

}  // namespace

std::vector<EstimatedChange> changes_on_one_card(const Training& facts) {
  const Training& t = facts;
  const bool has_transformers = !t.transformers.empty();
  const std::string checkpointing =
      has_transformers && version_order(t.transformers) < version_order("5.27")
          ? "gradient_checkpointing"
          : "activation_checkpointing";

  const std::string lora = fmt::format(
      R"(get_peft_model(model, LoraConfig(r={}, target_modules="all-linear")))", lora_rank);
  const bool has_adapters = !EstimatedStep{.facts = t}.trains_all();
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

EstimatedChange sharding_over(std::int64_t ranks) {
  return {
      fmt::format("sharding over {} GPUs", ranks),
      fmt::format("fsdp=True, under torchrun --nproc-per-node {}", ranks),
      fmt::format("fully_shard each layer and then the model, under torchrun --nproc-per-node {}",
                  ranks),
      [=](EstimatedStep& step) { return shard(step, ranks); }};
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
