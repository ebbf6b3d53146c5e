// Every finding's code, with what to do about it. `memprof list findings` prints this table, and
// docs/findings.md holds that list.
#pragma once

#include <array>
#include <string_view>

#include "memprof/run.hpp"

namespace memprof {

struct FindingKind {
  std::string_view code;
  std::string_view remedy;
};

inline constexpr auto finding_kinds = std::to_array<FindingKind>({
    {"context_unconfirmed", "Profile on a card that no other process uses."},
    {"cuda_failed", "Fix the program's CUDA error, and profile it again."},
    {"cut_short", "Add --rerun, or choose a larger card, to see the whole need."},
    {"eager_attention", "Use a serving engine for long contexts."},
    {"ended_abruptly", "Let the program exit by itself, or end it with Ctrl-C."},
    {"ended_before_healthy", "Read the server's log to see why that process ended."},
    {"even_routing", "Nothing, unless your router sends most tokens to a few experts."},
    {"expanded_latent_cache", "Use a later Transformers, or a serving engine."},
    {"expanded_weights", "Use a runtime or a card that has kernels for the format."},

    {"first_start", "Keep the engine's cache between starts, or leave the pool more room."},
    {"growing_arena", "Try the smaller card with --gpu-memory."},
    {"inconsistent_trace", "Record the snapshot again, from the program's start."},
    {"later_pass_failed", "Leave the card more room, or lower --repeats."},
    {"linear_attention_kernels", "Run your own kernels under memprof exec."},
    {"lost_events", "Give the program more host memory, and profile it again."},
    {"lost_trace_records", "Profile fewer steps."},
    {"managed_memory", "Leave room for it, or expect it to run slowly."},
    {"math_attention", "Make the change that the warning names."},
    {"memory_fraction", "Raise the program's set_per_process_memory_fraction."},
    {"model_freed", "Take the profile while the model is alive."},
    {"much_slack", "Try expandable segments."},
    {"needs_checkpoint", "Name a checkpoint that is stored in that format."},
    {"no_cudnn", "Leave room for cuDNN's workspace, or run on a real card."},
    {"no_flash_attention", "Lower --ubatch or the context, or choose another cache type."},
    {"no_trace", "Call torch.cuda.memory._record_memory_history() before the snapshot."},
    {"noisy_timing", "Stop other work on the machine, or raise --repeats."},
    {"not_synthetic", "Give the program its real checkpoint."},
    {"nothing_allocated", "Check that the program runs, and that its PyTorch has CUDA."},
    {"one_gpu_of_several", "Nothing: read each figure as that of one GPU."},
    {"one_step", "Run two steps or more."},
    {"other_build", "Add --engine installed, to ask your own llama-server."},
    {"other_kernels", "Leave the pool some room, or start it on a real card."},
    {"outside_allocator", "Nothing: it is counted, but has no split."},
    {"peaks_differ", "Do not reset PyTorch's peak statistics while it is profiled."},
    {"products_outside", "Put those matrix products in a module's forward."},
    {"ram_unchecked", "Run it on a Linux that lists a process's children in /proc."},
    {"recovered", "Check that the program did all of its work after the error."},
    {"reserved_near_capacity", "Run it again with a slightly smaller --gpu-memory."},
    {"search_stopped", "Run the program at that value, and fix what fails."},
    {"sequence_limit", "Raise the engine's limit on sequences."},
    {"several_processes", "Add up the footprints of those that run at once."},
    {"shared_card", "Take the other processes' memory off the headroom."},
    {"shared_during_timing", "Time it on a card that no other process uses."},
    {"small_pool", "Add --engine installed, to ask your own engine."},
    {"stored_weights", "Leave room for the scratch memory of that format's kernels."},
    {"synthetic_quantised", "Leave room for any conversion as the weights load."},
    {"tagged_late", "Tag tensors before the first Phase that uses them."},
    {"thin_margin", "Lower the engine's share of the card."},
    {"throttled", "Time it again on a cooler card, or with a higher power limit."},
    {"too_close", "Do what the verdict says would settle it, or leave more room."},
    {"tower_in_file", "Leave room for the tower's compute buffer."},
    {"trace_starts_midway", "Raise max_entries in _record_memory_history()."},
    {"unanswered_reads", "Check whether those values steer the program; if so, use a real GPU."},
    {"unchecked_rules", "Leave the pool some room, or add --engine installed."},
    {"uneven_batches", "Pad the batches to the longest, or put that first."},
    {"unknown_dtype", "Name the dtype in from_pretrained."},
    {"unlabelled", "Read its text: the profile is from before warnings had codes."},
    {"unpriced_communication", "Add the time for which ranks wait for each other."},
    {"unseen_failure", "Check that the program did all of its work after the error."},
    {"virtual_timing", "Time it on a real card."},
    {"vision_pass", "Leave room for an image, or serve text alone."},
});

/// A code that the table has. Any other does not compile.
struct FindingCode {
  consteval FindingCode(const char* code) : text(code) {  // NOLINT(google-explicit-constructor)
    for (std::size_t row = 0; finding_kinds.at(row).code != text;) ++row;
  }
  std::string_view text;
};

inline bool has_code(const Finding& finding, FindingCode code) { return finding.code == code.text; }

}  // namespace memprof
