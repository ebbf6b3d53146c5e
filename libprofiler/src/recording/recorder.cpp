#include "recording/recorder.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <utility>

namespace memprof {

void Recorder::enter(const LiveBlock& block, const Origin& origin) {
  if (labels_ == Labels::afterwards) leave(block.address);
  ledger_.allocate(block.address, block.bytes, origin);
  if (labels_ != Labels::afterwards) return;
  activations_.allocate(ledger_.sequence(), ledger_.current()[Category::activations]);
  high_points_.record(ledger_, origin);
}

void Recorder::leave(std::uintptr_t address) {
  if (labels_ == Labels::afterwards) {
    if (const Ledger::Block* block = ledger_.find(address)) activations_.free(block->sequence);
  }
  ledger_.free(address);
}

// Only events whose entry reads no clock and asks LibTorch nothing can wait.
void Recorder::allow_queueing() {
  if (labels_ != Labels::at_birth || pending_ || touched_before_seed_) return;
  may_queue_ = std::min<std::size_t>(queue_.size(), timeline_.left_in_point());
}

void Recorder::enter_queued() {
  may_queue_ = 0;
  for (const auto& [address, bytes, origin] : std::span(queue_.data(), std::exchange(queued_, 0))) {
    if (bytes < 0) {
      ledger_.free(address);
      continue;
    }
    phases_.count_allocation(origin.phase);
    ledger_.allocate(address, bytes, origin);
    timeline_.record(ledger_, origin.phase, reserved_bytes_);
  }
}

Ledger& Recorder::settled() {
  enter_queued();
  if (pending_) {
    auto [block, origin] = *pending_;
    pending_.reset();
    if (probe_.is_workspace(block.address)) {
      origin = {.role = Role::workspace, .phase = origin.phase, .stack = origin.stack};
    }
    enter(block, origin);
    timeline_.record(ledger_, origin.phase, reserved_bytes_);
  }
  return ledger_;
}

void Recorder::allocate_now(std::uintptr_t address, std::int64_t bytes, const Origin& origin) {
  settled();
  if (touched_before_seed_) touched_before_seed_->insert(address);
  phases_.count_allocation(origin.phase);
  const LiveBlock block{.address = address, .bytes = bytes};
  if (may_be_workspace(bytes)) {
    pending_ = {.block = block, .origin = origin};
  } else {
    enter(block, origin);
    timeline_.record(ledger_, origin.phase, reserved_bytes_);
  }
  allow_queueing();
}

void Recorder::free_now(std::uintptr_t address) {
  if (touched_before_seed_) touched_before_seed_->insert(address);
  settled();
  leave(address);
  allow_queueing();
}

bool Recorder::tag(std::uintptr_t address, Role role, NameId region) {
  const Ledger::Block* block = settled().find(address);
  if (block == nullptr) return false;
  if (labels_ == Labels::afterwards) {
    revise_past(*block, role, region);
  } else if (category_of(role) == Category::weights || role == Role::kv_cache) {
    tagged_activations_ = tagged_activations_ || block->role == Role::activations;
  }
  return ledger_.tag(address, role, region);
}

void Recorder::describe_elements(std::uintptr_t address, std::int64_t bits) {
  if (const Ledger::Block* block = settled().find(address))
    elements_[category_of(block->role)][bits] += static_cast<double>(block->bytes);
}

void Recorder::revise_past(const Ledger::Block& block, Role role, NameId region) {
  if (failure_) {
    failure_->live.retag(block, role);
    const auto held =
        std::ranges::lower_bound(failure_->blocks, block.sequence, {}, &Ledger::Block::sequence);
    if (held != failure_->blocks.end() && held->sequence == block.sequence) {
      held->role = role;
      held->region = region != 0 ? region : block.region;
    }
  }
  if (block.role == role) return;
  timeline_.retag(block, role);
  high_points_.retag(block, role);
  const bool was_activation = category_of(block.role) == Category::activations;
  if (was_activation != (category_of(role) == Category::activations))
    activations_.revise(block.sequence, was_activation ? -block.bytes : block.bytes);
}

void Recorder::adopt(const LiveBlock& block, Role role) {
  settled().adopt(block.address, block.bytes, role);
  timeline_.raise(role, block.bytes);
  phases_.raise(block.bytes);
}

void Recorder::withdraw(std::uintptr_t address) {
  const Ledger::Block* found = settled().find(address);
  if (found == nullptr) return;
  const Ledger::Block block = *found;
  timeline_.withdraw(block);
  phases_.withdraw(block);
  ledger_.withdraw(address);
  held_roles_[block.role] = std::min(held_roles_[block.role], ledger_.roles()[block.role]);
}

void Recorder::out_of_memory(std::int64_t request_bytes, NameId phase) {
  // A size that came from an overflow must not make the profile unreadable.
  constexpr std::int64_t largest_request = 1'000'000'000'000'000'000;
  if (request_bytes < 0 || request_bytes > largest_request) request_bytes = largest_request;

  failure_ = {.request_bytes = request_bytes,
              .phase = phase,
              .live = Instant::of(settled()),
              .blocks = ledger_.live_blocks()};
  std::ranges::sort(failure_->blocks, {}, &Ledger::Block::sequence);
}

void Recorder::explain_out_of_memory(FreeMemory free) {
  enter_queued();
  if (!failure_) return;
  if (!free.cached_bytes)
    free.cached_bytes = std::max<std::int64_t>(0, reserved_bytes_ - ledger_.total_bytes());
  if (free.limit_bytes && *free.limit_bytes - reserved_bytes_ < free.device_bytes) {
    free.device_bytes = std::max<std::int64_t>(0, *free.limit_bytes - reserved_bytes_);
    failure_->limited = true;
  }
  failure_->free = free;
}

void Recorder::seed(const std::optional<AllocatorState>& state) {
  const auto touched = std::exchange(touched_before_seed_, std::nullopt);
  if (!state) return;
  has_cache_ = true;
  peak_reserved_bytes_ = reserved_bytes_ = state->reserved_bytes;
  for (const LiveBlock& block : state->blocks) {
    if (!touched || !touched->contains(block.address)) adopt(block, Role::other);
  }
}

void Recorder::resume(const AllocatorState& state) {
  enter_queued();
  touched_before_seed_.reset();
  has_cache_ = true;
  reserved_bytes_ = state.reserved_bytes;
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_);
  std::unordered_map<std::uintptr_t, std::int64_t> sizes;
  for (const LiveBlock& block : state.blocks) sizes[block.address] = block.bytes;
  for (const std::uintptr_t address : settled().addresses()) {
    if (!sizes.contains(address) || sizes[address] != ledger_.find(address)->bytes) leave(address);
  }
  for (const LiveBlock& block : state.blocks) {
    if (ledger_.find(block.address) == nullptr)
      enter(block, {.region = block.region, .stack = block.stack});
  }
  if (!state.blocks.empty()) timeline_.record(ledger_, 0, reserved_bytes_);
}

void Recorder::remove_segment(std::int64_t bytes) {
  enter_queued();
  reserved_bytes_ -= bytes;
}

void Recorder::add_segment(const LiveBlock& segment) {
  enter_queued();
  reserved_bytes_ += segment.bytes;
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_);
  if (keep_segments_) segments_.push_back(segment);
}

Ledger::Watch Recorder::begin_phase(NameId phase, std::int64_t tokens) {
  steps_.last_phase = settled().sequence();
  return phases_.begin(phase, tokens, ledger_);
}

void Recorder::end_phase(Ledger::Watch watch, std::unique_ptr<PhaseTimer> timer) {
  phases_.end(watch, std::move(timer), settled());
  steps_.last_phase = ledger_.sequence();
  for (const Category c : all_categories) held_[c] = std::max(held_[c], ledger_.current()[c]);
  std::ranges::transform(held_roles_.bytes, ledger_.roles().bytes, held_roles_.bytes.begin(),
                         std::ranges::max);
}

bool Recorder::idle() {
  steps_.requests.add(settled().sequence());
  if (!timeline_.record_idle(ledger_)) return false;
  // Now, and not at the end: a program may free what it leaked as it shuts down.
  survivors_ = ledger_.survivors();
  return has_cache_;
}

}  // namespace memprof
