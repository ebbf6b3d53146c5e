#include "capture/cuda/buffers.hpp"

#include "capture/slots.hpp"

namespace memprof::capture {

Buffers& Buffers::of_process() {
  static auto* const instance = new Buffers;
  return *instance;
}

Buffers::Ranges::iterator Buffers::first_from(Ranges& ranges, std::uintptr_t address) {
  const auto next = ranges.upper_bound(address);
  if (next == ranges.begin()) return next;
  const auto last = std::prev(next);
  return address < last->first + last->second.bytes ? last : next;
}

Buffers::Ranges::iterator Buffers::around(Ranges& ranges, std::uintptr_t address) {
  const auto found = first_from(ranges, address);
  return found != ranges.end() && found->first <= address ? found : ranges.end();
}

void Buffers::set_reserved(int device, std::int64_t bytes) {
  Card& card = cards_[device];
  const std::int64_t growth = bytes - std::exchange(card.figures.reserved_bytes, bytes);
  card.figures.is_used = true;
  card.figures.peak_needed_bytes = std::max(card.figures.peak_needed_bytes, card.needed_bytes());
  if (growth > 0) record(device, [&](Recorder& r) { r.add_segment({.bytes = growth}); });
  if (growth < 0) record(device, [&](Recorder& r) { r.remove_segment(-growth); });
}

void Buffers::enter(std::uintptr_t address, const Range& block) {
  blocks_[address] = block;
  record(block.device,
         [&](Recorder& r) { r.allocate(address, block.bytes, origin_in(block.device)); });
}

void Buffers::set_idle(Range& buffer, bool is_idle) {
  if (buffer.source != Source::card || std::exchange(buffer.is_idle, is_idle) == is_idle) return;
  cards_[buffer.device].idle_bytes += is_idle ? buffer.bytes : -buffer.bytes;
}

void Buffers::release(std::uintptr_t address) {
  const auto freed = buffers_.extract(address);
  if (freed.empty()) return;
  Range& buffer = freed.mapped();
  set_idle(buffer, false);
  if (buffer.source == Source::managed) cards_[buffer.device].managed_bytes -= buffer.bytes;
  if (buffer.source == Source::adopted) cards_[buffer.device].adopted_bytes -= buffer.bytes;
  for (auto block = first_from(blocks_, address);
       block != blocks_.end() && block->first < address + buffer.bytes;
       block = blocks_.erase(block))
    record(buffer.device, [&](Recorder& r) { r.free(block->first); });
}

void Buffers::take(const virtual_gpu::MemoryEvent& event) {
  using Kind = virtual_gpu::MemoryEvent::Kind;
  const std::scoped_lock lock(mutex_);
  Card& card = cards_[event.device];
  if (event.kind == Kind::free) release(event.address);
  card.cached_bytes = event.cached_bytes;
  set_reserved(event.device, event.reserved_bytes + card.adopted_bytes);
  if (event.kind == Kind::allocate || event.kind == Kind::allocate_managed) {
    const bool is_managed = event.kind == Kind::allocate_managed;
    const Range buffer{event.bytes, event.device, is_managed ? Source::managed : Source::card};
    enter(event.address, buffers_[event.address] = buffer);
    card.managed_bytes += is_managed ? event.bytes : 0;
    card.figures.peak_managed_bytes = std::max(card.figures.peak_managed_bytes, card.managed_bytes);
  }
  // A pool frees its idle buffers, and tries again.
  if (event.kind != Kind::fail || card.idle_bytes > 0) return;
  record(event.device, [&](Recorder& r) {
    r.out_of_memory(event.bytes, thread_context().phase);
    // The driver has had its pools' memory back, and cannot have an arena's.
    r.explain_out_of_memory({.cached_bytes = 0, .device_bytes = event.free_bytes});
  });
}

bool Buffers::has(std::uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  return around(buffers_, address) != buffers_.end();
}

void Buffers::adopt(int device, std::uintptr_t address, std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const Range buffer{bytes, device, Source::adopted};
  if (!buffers_.emplace(address, buffer).second) return;
  blocks_[address] = buffer;
  Card& card = cards_[device];
  card.adopted_bytes += bytes;
  card.figures.peak_needed_bytes += bytes;
  set_reserved(device, card.figures.reserved_bytes + bytes);
  record(device, [&](Recorder& r) { r.adopt({.address = address, .bytes = bytes}, Role::other); });
}

void Buffers::cut_at(std::uintptr_t address) {
  const auto found = around(blocks_, address);
  // An arena's block stays whole, so that it can be freed.
  if (found == blocks_.end() || found->first == address || found->second.source == Source::arena)
    return;
  Range rest = found->second;
  found->second.bytes = static_cast<std::int64_t>(address - found->first);
  rest.bytes -= found->second.bytes;
  blocks_[address] = rest;
  record(rest.device, [&](Recorder& r) { r.split(found->first, address); });
}

void Buffers::tag(int device, std::uintptr_t address, std::int64_t bytes, Role role) {
  const std::scoped_lock lock(mutex_);
  cut_at(address);
  cut_at(address + bytes);
  for (auto block = first_from(blocks_, address);
       block != blocks_.end() && block->first < address + bytes; ++block)
    record(device, [&](Recorder& r) { r.tag(block->first, role); });
}

void Buffers::allocate_block(std::uintptr_t address, std::int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto buffer = around(buffers_, address);
  if (buffer == buffers_.end()) return;
  const int device = buffer->second.device;
  // Only buffers that are mapped side by side can share a block.
  std::uintptr_t end = buffer->first;
  for (auto next = buffer; next != buffers_.end() && next->first == end && end < address + bytes;
       ++next)
    end += next->second.bytes;
  bytes = std::min(bytes, static_cast<std::int64_t>(end - address));
  set_idle(buffer->second, false);
  set_reserved(device, cards_[device].figures.reserved_bytes);
  for (auto block = first_from(blocks_, address);
       block != blocks_.end() && block->first < address + bytes; block = blocks_.erase(block)) {
    record(device, [&](Recorder& r) {
      if (block->second.source == Source::arena) return r.free(block->first);
      r.withdraw(block->first);
    });
  }
  enter(address, {bytes, device, Source::arena});
}

void Buffers::free_block(std::uintptr_t address) {
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.find(address);
  if (block == blocks_.end() || block->second.source != Source::arena) return;
  record(block->second.device, [&](Recorder& r) { r.free(address); });
  blocks_.erase(block);
  if (!has_pools_) return;
  auto& [start, buffer] = *around(buffers_, address);
  const auto other = first_from(blocks_, start);
  set_idle(buffer, other == blocks_.end() || other->first >= start + buffer.bytes);
}

void Buffers::take_arenas_as_pools() {
  const std::scoped_lock lock(mutex_);
  has_pools_ = true;
}

AllocatorState Buffers::restart(int device) {
  const std::scoped_lock lock(mutex_);
  Card& card = cards_[device];
  card.figures.peak_needed_bytes = card.needed_bytes();
  card.figures.peak_managed_bytes = card.managed_bytes;
  AllocatorState state{.reserved_bytes = card.figures.reserved_bytes};
  for (const auto& [address, block] : blocks_) {
    if (block.device == device) state.blocks.push_back({.address = address, .bytes = block.bytes});
  }
  return state;
}

Buffers::Figures Buffers::figures(int device) {
  const std::scoped_lock lock(mutex_);
  return cards_[device].figures;
}

}  // namespace memprof::capture
