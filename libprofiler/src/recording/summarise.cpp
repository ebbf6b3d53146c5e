#include "recording/summarise.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::size_t groups_listed = 32;
constexpr std::size_t survivors_listed = 10;
constexpr std::size_t tensors_listed = 10;

TensorGroup named(const Ledger::Group& group, const Names& names) {
  return {.module = names(group.region),
          .category = category_of(group.role),
          .bytes = group.amount.bytes,
          .tensors = group.amount.blocks,
          .role = group.role > Role::other ? std::optional(name_of(group.role)) : std::nullopt};
}

std::vector<TensorGroup> named(const std::vector<Ledger::Group>& groups, std::size_t most,
                               const Names& names) {
  std::vector<TensorGroup> result;
  for (const Ledger::Group& group : groups) {
    if (result.size() == most) break;
    result.push_back(named(group, names));
  }
  return result;
}

/// A quantised model keeps its embeddings and scales wide, so a tenth of the bytes decides.
std::optional<std::int64_t> narrowest(const std::map<std::int64_t, double>& bytes_by_bits) {
  double total = 0;
  for (const auto& [bits, bytes] : bytes_by_bits) total += bytes;
  for (const auto& [bits, bytes] : bytes_by_bits) {
    if (bytes >= total / 10) return bits;
  }
  return std::nullopt;
}

void add_timeline(const Timeline& timeline, bool has_cache, const Names& names, Run& run) {
  for (const Timeline::Point& point : timeline.points()) {
    TimelinePoint& added = run.timeline.emplace_back(
        TimelinePoint{.time_ms = point.time_ms,
                      .peak = point.peak.split.by_category(),
                      .phase = names(point.phase),
                      .largest_free_block_bytes = point.largest_free_block_bytes});
    if (point.idle) {
      added.idle = point.idle->split.by_category();
      added.idle_step = point.idle_step;
    }
    if (has_cache) added.reserved_bytes = point.reserved_bytes;
  }
}

void add_failure(const Recorder::Failure& failure, const Names& names, Run& run) {
  OutOfMemory& added =
      run.out_of_memory.emplace(OutOfMemory{.phase = names(failure.phase),
                                            .request_bytes = failure.request_bytes,
                                            .live = failure.live.split.by_category(),
                                            .live_roles = failure.live.split.named()});
  Ledger::Blocks largest = failure.blocks;
  std::ranges::stable_sort(largest, std::greater{}, &Ledger::Block::bytes);
  for (const Ledger::Block& block : largest | std::views::take(tensors_listed)) {
    added.largest_tensors.push_back(named({block.region, block.role, {block.bytes, 1}}, names));
  }
  fail_for_memory(run);
  if (!failure.free) return;
  added.cached_free_bytes = failure.free->cached_bytes;
  added.largest_free_block_bytes = failure.free->largest_block_bytes;
  added.device_free_bytes = failure.free->device_bytes;
  const auto limit = static_cast<double>(failure.free->limit_bytes.value_or(0));
  const auto capacity = static_cast<double>(run.device.capacity_bytes.value_or(0));
  if (failure.limited && limit < capacity) {
    warn(run, "memory_fraction",
         "The program's own memory fraction allowed it {percent}% of the card.",
         {{"percent", std::llround(100 * limit / capacity)}});
  } else if (was_limited(added)) {
    warn(
        run, "memory_fraction",
        "The card had {free_bytes} free, so the program's own memory fraction refused the request.",
        {{"free_bytes", failure.free->device_bytes}});
  }
}

}  // namespace

HeldBlocks summarise(Recorder& recorder, const Names& names, Run& run) {
  const Ledger& ledger = recorder.settled();
  Memory& memory = run.memory;
  memory.peak_bytes = ledger.peak_bytes();
  if (recorder.has_cache_) memory.peak_reserved_bytes = recorder.peak_reserved_bytes_;
  if (ledger.peak_phase() != 0) memory.peak_phase = names(ledger.peak_phase());
  HeldBlocks blocks{.at_peak = ledger.blocks_at_peak()};
  memory.groups_at_peak = named(groups_of(blocks.at_peak), groups_listed, names);
  memory.threads = ledger.threads().peaks();
  // An engine with a pool is still starting, which is all growth.
  if (auto found = fills_card(run) ? std::nullopt : find_leak(ledger, recorder.steps_)) {
    run.leak = found->leak;
    blocks.leaking = std::move(found->blocks);
  }
  if (recorder.labels_ != Labels::never) {
    memory.at_peak = ledger.at_peak().by_category();
    memory.roles_at_peak = ledger.at_peak().named();
  }
  const auto held = [&](Role role) {
    const std::int64_t bytes = std::max(recorder.held_roles_[role], ledger.roles()[role]);
    return bytes > 0 ? std::optional(bytes) : std::nullopt;
  };
  memory.trainable_weights_bytes = held(Role::trainable_weights);
  memory.gradients_bytes = held(Role::gradients);
  memory.optimizer_state_bytes = held(Role::optimizer_state);
  for (const auto& [key, instant] : recorder.high_points_.points()) {
    if (run.training) memory.high_points.push_back({names(key.first), instant.split.named()});
  }
  if (recorder.labels_ == Labels::at_birth) {
    memory.weights_bytes = ledger.current()[Category::weights];
    memory.kv_cache_bytes = ledger.current()[Category::kv_cache];
    memory.activations_bytes = ledger.high_water()[Category::activations];
  } else if (recorder.labels_ == Labels::afterwards) {
    // Such a program did not choose when its profile ends, and may have freed its model by then.
    memory.weights_bytes =
        std::max(recorder.held_[Category::weights], ledger.current()[Category::weights]);
    memory.kv_cache_bytes = recorder.held_[Category::kv_cache];
    memory.activations_bytes = recorder.activations_.bytes();
  }
  memory.weight_bits = narrowest(recorder.elements_[Category::weights]);
  memory.kv_cache_bits = narrowest(recorder.elements_[Category::kv_cache]);
  run.survivors = named(recorder.survivors_, survivors_listed, names);
  run.phases = recorder.phases_.results(ledger, names);
  add_timeline(recorder.timeline_, recorder.has_cache_, names, run);
  if (recorder.failure_) {
    add_failure(*recorder.failure_, names, run);
    blocks.at_failure = recorder.failure_->blocks;
  }

  if (memory.weights_bytes == 0 && ledger.at_peak().by_category()[Category::weights] > 0 &&
      !run.out_of_memory) {
    warn(run, "model_freed",
         "The model was freed before this profile was taken, so weights_bytes is 0. The split at "
         "the peak has its size.");
  }
  if (recorder.tagged_activations_) {
    warn(run, "tagged_late",
         "Tensors were tagged after a Phase had counted them as activations, so activations_bytes "
         "may be too high. The split at the peak is right; a Scope avoids this.");
  }
  if (recorder.lost_events_ > 0) {
    warn(run, "lost_events",
         "{events} allocator events could not be recorded, so the split may be wrong.",
         {{"events", recorder.lost_events_}});
  }
  return blocks;
}

}  // namespace memprof
