#include "capture/session.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/units.hpp"
#include "capture/thread_context.hpp"

namespace memprof::capture {
namespace {

constexpr std::size_t most_groups = 32;
constexpr std::size_t most_tensors = 10;

std::vector<TensorGroup> named(const std::vector<Ledger::Group>& groups, std::size_t most) {
  std::vector<TensorGroup> result;
  for (const Ledger::Group& group : groups) {
    if (result.size() == most) break;
    result.push_back({.module = names().name(group.region),
                      .category = group.category,
                      .bytes = group.amount.bytes,
                      .tensors = group.amount.blocks});
  }
  return result;
}

}  // namespace

void Session::enter(const LiveBlock& block, const Origin& origin) {
  ledger_.allocate(block.address, block.bytes, origin);
  timeline_.record(ledger_, origin.phase, reserved_bytes_);
}

Ledger& Session::settled() {
  if (pending_) {
    auto [block, origin] = *pending_;
    pending_.reset();
    if (probe_.is_workspace(block.address)) {
      origin = {.category = Category::workspace, .phase = origin.phase};
    }
    enter(block, origin);
  }
  return ledger_;
}

void Session::allocate(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
  settled();
  if (touched_before_seed_) touched_before_seed_->insert(address);
  phases_.count_allocation(origin.phase);
  const LiveBlock block{.address = address, .bytes = bytes};
  if (probe_.is_workspace != nullptr && (bytes == probe_.sizes[0] || bytes == probe_.sizes[1])) {
    pending_ = {.block = block, .origin = origin};
  } else {
    enter(block, origin);
  }
}

void Session::free(std::uintptr_t address) {
  if (touched_before_seed_) touched_before_seed_->insert(address);
  settled().free(address);
}

bool Session::tag(std::uintptr_t address, Category category) {
  const std::int64_t before = settled().current()[Category::activations];
  const bool known = ledger_.tag(address, category);
  const bool lasting = category == Category::weights || category == Category::kv_cache;
  if (lasting && ledger_.current()[Category::activations] < before) tagged_activations_ = true;
  return known;
}

void Session::adopt(const LiveBlock& block, Category category) {
  settled().adopt(block.address, block.bytes, category);
  timeline_.raise(category, block.bytes);
  phases_.raise(block.bytes);
}

void Session::out_of_memory(std::int64_t request_bytes, NameId phase) {
  // A size that came from an overflow must not make the profile unreadable.
  constexpr std::int64_t largest_request = 1'000'000'000'000'000'000;
  if (request_bytes < 0 || request_bytes > largest_request) request_bytes = largest_request;
  out_of_memory_ = {.phase = names().name(phase),
                    .request_bytes = request_bytes,
                    .live = settled().current(),
                    .largest_tensors = named(ledger_.largest_blocks(most_tensors), most_tensors)};
  if (!has_cache_) out_of_memory_->cause = Shortage::demand;
}

void Session::explain_out_of_memory(const FreeMemory& free) {
  if (!out_of_memory_) return;
  out_of_memory_->cached_free_bytes = free.cached_bytes;
  out_of_memory_->largest_free_block_bytes = free.largest_block_bytes;
  out_of_memory_->device_free_bytes = free.device_bytes;
  const bool enough = free.cached_bytes + free.device_bytes >= out_of_memory_->request_bytes;
  out_of_memory_->cause = enough ? Shortage::fragmentation : Shortage::demand;
}

void Session::seed(const std::optional<AllocatorState>& state) {
  const auto touched = std::exchange(touched_before_seed_, std::nullopt);
  if (!state) return;
  has_cache_ = true;
  reserved_bytes_ = state->reserved_bytes;
  for (const LiveBlock& block : state->blocks) {
    if (!touched || !touched->contains(block.address)) adopt(block, Category::other);
  }
}

void Session::add_segment(const LiveBlock& segment) {
  reserved_bytes_ += segment.bytes;
  if (keep_segments_) segments_.push_back(segment);
}

Ledger::Watch Session::begin_phase(NameId phase, std::int64_t tokens) {
  return phases_.begin(phase, tokens, settled());
}

bool Session::end_phase(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer, bool outermost) {
  phases_.end(watch, std::move(timer), settled());
  if (!outermost || !timeline_.record_idle(ledger_.current())) return false;
  // Now, and not at the end: a program may free what it leaked as it shuts down.
  survivors_ = ledger_.survivors();
  return has_cache_;
}

void Session::describe(Run& run) {
  const Ledger& ledger = settled();
  Memory& memory = run.memory;
  memory.weights_bytes = ledger.current()[Category::weights];
  memory.kv_cache_bytes = ledger.current()[Category::kv_cache];
  memory.activations_bytes = ledger.high_water()[Category::activations];
  memory.peak_bytes = ledger.peak_bytes();
  memory.at_peak = ledger.at_peak();
  if (ledger.peak_phase() != 0) memory.peak_phase = names().name(ledger.peak_phase());
  memory.groups_at_peak = named(ledger.groups_at_peak(), most_groups);
  run.survivors = named(survivors_, most_tensors);
  run.phases = phases_.results(ledger);
  for (const Timeline::Point& point : timeline_.points()) {
    run.timeline.push_back({.time_ms = point.time_ms,
                            .peak = point.peak,
                            .phase = names().name(point.phase),
                            .idle = point.idle,
                            .largest_free_block_bytes = point.largest_free_block_bytes});
    if (has_cache_) run.timeline.back().reserved_bytes = point.reserved_bytes;
  }

  if (out_of_memory_) {
    run.status = Status::out_of_memory;
    run.out_of_memory = out_of_memory_;
    run.error = "out of memory on a request of " + format_size(out_of_memory_->request_bytes);
  }
  if (memory.weights_bytes == 0 && ledger.at_peak()[Category::weights] > 0 && !out_of_memory_) {
    run.warnings.emplace_back(
        "The model was freed before this profile was taken, so weights_bytes is 0. The split at "
        "the peak has its size.");
  }
  if (tagged_activations_) {
    run.warnings.emplace_back(
        "Tensors were tagged after a Phase had counted them as activations, so activations_bytes "
        "may be too high. The split at the peak is right; a Scope avoids this.");
  }
  if (lost_events_ > 0) {
    run.warnings.push_back(fmt::format(
        "{} allocator events could not be recorded, so the split may be wrong.", lost_events_));
  }
}

}  // namespace memprof::capture
