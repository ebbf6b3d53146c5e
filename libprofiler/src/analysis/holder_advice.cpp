#include "analysis/holder_advice.hpp"

#include <algorithm>

#include "profile/lines.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

/// Of the peak.
constexpr std::int64_t parts_worth_saving = 100;
constexpr std::int64_t parts_worth_moving = 5;

std::vector<CallStack> saved_for_backward(std::vector<CallStack> list) {
  std::erase_if(list,
                [](const CallStack& one) { return one.role != name_of(Role::saved_activations); });
  return list;
}

/// For compute_metrics, Trainer joins every batch's logits on the card.
std::vector<CallStack> predictions_of_trainer(const Stacks& stacks) {
  std::vector<CallStack> list = stacks.at_peak;
  std::erase_if(list, [&](const CallStack& stack) {
    return std::ranges::none_of(stack.frames, [&](std::int64_t at) {
      return stacks.frames[at].function == "nested_concat" &&
             stacks.frames[at].file.starts_with("transformers/");
    });
  });
  return list;
}

std::int64_t bytes_of(const std::vector<CallStack>& list) {
  std::int64_t bytes = 0;
  for (const CallStack& stack : list) bytes += stack.bytes;
  return bytes;
}

}  // namespace

std::optional<Recommendation> advise_holder(const Run& run, bool is_cuda) {
  if (!run.stacks) return std::nullopt;
  const Stacks& stacks = *run.stacks;
  const auto advice = [&](const std::string& action, const std::string& how, std::int64_t bytes) {
    const bool is_cure = run.leak && run.leak->has_phases && run.status == Status::out_of_memory;
    return Recommendation{.action = action,
                          .baseline_run = run.id,
                          .saves = {.allocated_bytes = bytes},
                          .goal = is_cure ? Goal::fit : Goal::memory,
                          .settings = {{is_cuda ? "cuda" : "pytorch", how}}};
  };
  const auto first_place = [&](const std::vector<CallStack>& list) {
    return location_of(by_line(stacks, list)[0].frame);
  };
  const std::vector<CallStack> graph =
      saved_for_backward(run.leak ? stacks.leaking : stacks.at_peak);
  const std::int64_t held = run.leak ? run.leak->bytes - run.leak->bytes_per_step : bytes_of(graph);
  const bool has_graph =
      !graph.empty() && held > run.memory.peak_bytes.value_or(0) / parts_worth_saving;
  if (has_graph && !run.training && !stacks.has_backward && !run.memory.gradients_bytes) {
    return advice("run " + first_place(graph) + " under torch.no_grad()",
                  "No backward pass ever runs, yet each result keeps its graph, with the "
                  "activations that it saved.",
                  held);
  }
  if (const std::int64_t bytes = bytes_of(predictions_of_trainer(stacks));
      bytes > run.memory.peak_bytes.value_or(0) / parts_worth_moving) {
    Recommendation moved = advice("move the evaluation's predictions off the card", "", bytes);
    moved.settings = {
        {"trainer",
         "eval_accumulation_steps=1; or preprocess_logits_for_metrics, to keep less of them"}};
    return moved;
  }
  if (!run.leak || stacks.leaking.empty()) return std::nullopt;
  if (stacks.leaking[0].role == name_of(Role::kv_cache)) {
    return advice(
        "free the KV caches of " + first_place(stacks.leaking) + " as their sequences end",
        "Drop each cache, and any output that holds one. If those sequences are still open, limit "
        "their number.",
        held);
  }
  if (is_cuda) {
    return advice("free the buffers of " + first_place(stacks.leaking),
                  "Free each when its step ends, or allocate one and use it again.", held);
  }
  if (bytes_of(graph) > run.leak->bytes / parts_worth_moving) {
    return advice(
        "keep the results of " + first_place(graph) + " without their graph",
        "Keep result.detach() or loss.item(), or run an evaluation under torch.no_grad().", held);
  }
  return advice("stop keeping the tensors of " + first_place(stacks.leaking) + " on the card",
                "Keep only what you need of them, such as an argmax or a sum, or move each to the "
                "host with .cpu().",
                held);
}

}  // namespace memprof
