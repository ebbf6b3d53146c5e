#include "virtual_gpu/heap.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <list>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/runtime/allocations.hpp"

namespace memprof::virtual_gpu::heap {
namespace {

using Kind = MemoryEvent::Kind;

/// Buffers up to this size share pages. Every buffer starts at a multiple of the alignment.
constexpr std::size_t largest_packed_bytes = std::size_t{1} << 20;
constexpr std::size_t buffer_alignment = 512;
/// More than any card, and little enough to round up.
constexpr std::size_t largest_request = std::size_t{1} << 62;

struct Buffer {
  int device = 0;
  std::size_t bytes = 0;
  Pool* pool = nullptr;
  bool is_managed = false;
};

struct Heap {
  std::recursive_mutex mutex;
  std::map<void*, Buffer> buffers;
  /// Each device's pages of small buffers, by their addresses.
  std::array<std::map<std::uintptr_t, Gaps>, most_cards> shared_pages;
  std::list<Pool> pools;
  std::atomic<bool> has_pools;
  std::atomic<MemoryListener> listener;
};

Heap& state() {
  // Never destroyed: programs free device memory from their static destructors.
  static auto* const instance = new Heap;
  return *instance;
}

/// As the driver does at its start, for the tool that CUDA_INJECTION64_PATH names.
void start_tool() {
  static const bool is_started = [] {
    const auto start = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "InitializeInjection"));
    return start != nullptr && start() != 0;
  }();
  std::ignore = is_started;
}

std::size_t spare_in(const Pool& pool) {
  return pool.is_for_graphs ? 0 : pool.reserved - round_up(pool.used, pool_step_bytes);
}

/// A card that runs short takes back what its pools do not use.
bool make_room(int device, std::size_t page_bytes, std::size_t asked_bytes) {
  if (commit(device, page_bytes, asked_bytes)) return true;
  for (Pool& pool : state().pools) {
    if (pool.device == device) trim(pool, 0);
  }
  if (commit(device, page_bytes, asked_bytes)) return true;
  announce(Kind::fail, device, nullptr, asked_bytes);
  return false;
}

std::uintptr_t take_whole_pages(int device, std::size_t page_bytes, std::size_t asked_bytes) {
  if (!make_room(device, page_bytes, asked_bytes)) return 0;
  const std::uintptr_t address = arena().reserve(page_bytes);
  if (address == 0) uncommit(device, page_bytes, asked_bytes);
  return address;
}

std::uintptr_t pack(int device, std::size_t bytes) {
  auto& pages = state().shared_pages[device];
  const std::size_t aligned = round_up(bytes, buffer_alignment);
  for (auto& [start, gaps] : pages) {
    if (const std::uintptr_t address = take_gap(gaps, aligned)) {
      commit(device, 0, bytes);
      return address;
    }
  }
  const std::uintptr_t page = take_whole_pages(device, Arena::page_bytes, bytes);
  if (page != 0) pages[page] = {{page + aligned, Arena::page_bytes - aligned}};
  return page;
}

void unpack(int device, std::uintptr_t address, std::size_t bytes) {
  auto& pages = state().shared_pages[device];
  const auto page = std::prev(pages.upper_bound(address));
  add_gap(page->second, address, round_up(bytes, buffer_alignment));
  const bool is_empty = page->second.begin()->second == Arena::page_bytes;
  uncommit(device, is_empty ? Arena::page_bytes : 0, bytes);
  if (!is_empty) return;
  arena().release(page->first);
  pages.erase(page);
}

void* hand_out(std::uintptr_t address, const Buffer& buffer) {
  void* pointer = reinterpret_cast<void*>(address);
  if (pointer == nullptr) return nullptr;
  state().buffers[pointer] = buffer;
  allocations().add(pointer, buffer.bytes,
                    buffer.is_managed ? cudaMemoryTypeManaged : cudaMemoryTypeDevice,
                    buffer.device);
  announce(buffer.is_managed ? Kind::allocate_managed : Kind::allocate, buffer.device, pointer,
           buffer.bytes);
  return pointer;
}

void count_managed(int device, std::int64_t bytes) {
  update_seat(device, [&](Seat& seat) { seat.managed.add(bytes); });
}

}  // namespace

std::recursive_mutex& mutex() {
  start_tool();
  return state().mutex;
}

void* allocate(int device, std::size_t bytes) {
  const std::scoped_lock lock(mutex());
  bytes = std::min(bytes, largest_request);
  return hand_out(bytes <= largest_packed_bytes
                      ? pack(device, bytes)
                      : take_whole_pages(device, Arena::whole_pages(bytes), bytes),
                  {.device = device, .bytes = bytes});
}

void* allocate(Pool& pool, std::size_t bytes) {
  const std::scoped_lock lock(mutex());
  bytes = std::min(bytes, largest_request);
  const std::size_t used_before = pool.used;
  // Now, so that making room does not trim what this request is about to use.
  pool.used += round_up(bytes, buffer_alignment);
  const std::size_t needed = std::max(pool.reserved, round_up(pool.used, pool_step_bytes));
  const std::size_t reserved_before = std::exchange(pool.reserved, needed);
  if (!make_room(pool.device, needed - reserved_before, bytes)) {
    pool.used = used_before;
    pool.reserved = reserved_before;
    return nullptr;
  }
  pool.most_used = std::max(pool.most_used, pool.used);
  pool.most_reserved = std::max(pool.most_reserved, pool.reserved);
  return hand_out(arena().reserve(bytes), {.device = pool.device, .bytes = bytes, .pool = &pool});
}

// The host may touch it, so it is the host's memory. It takes nothing of the card, because the
// driver moves it out when the card runs short.
void* allocate_managed(int device, std::size_t bytes) {
  const std::scoped_lock lock(mutex());
  void* pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pointer == MAP_FAILED) return nullptr;
  count_managed(device, static_cast<std::int64_t>(bytes));
  return hand_out(reinterpret_cast<std::uintptr_t>(pointer),
                  {.device = device, .bytes = bytes, .is_managed = true});
}

bool release(void* pointer) {
  const std::scoped_lock lock(mutex());
  const auto found = state().buffers.extract(pointer);
  if (found.empty()) return false;
  allocations().remove(pointer);
  const auto [device, bytes, pool, is_managed] = found.mapped();
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  if (is_managed) {
    munmap(pointer, bytes);
    count_managed(device, -static_cast<std::int64_t>(bytes));
  } else if (pool == nullptr && bytes <= largest_packed_bytes) {
    unpack(device, address, bytes);
  } else {
    arena().release(address);
    if (pool != nullptr) pool->used -= round_up(bytes, buffer_alignment);
    uncommit(device, pool != nullptr ? 0 : Arena::whole_pages(bytes), bytes);
  }
  announce(Kind::free, device, pointer, bytes);
  return true;
}

void release_all(int device) {
  const std::scoped_lock lock(mutex());
  for (const auto& [pointer, buffer] : std::map(state().buffers)) {
    // A pool's buffers outlive a reset of their device.
    if (buffer.device == device && buffer.pool == nullptr) release(pointer);
  }
}

Pool& make_pool(int device) {
  const std::scoped_lock lock(mutex());
  state().has_pools = true;
  return state().pools.emplace_back(Pool{.device = device});
}

void trim(Pool& pool, std::size_t kept_bytes) {
  const std::scoped_lock lock(mutex());
  if (kept_bytes >= pool.reserved) return;
  const std::size_t freed =
      std::min(spare_in(pool), pool.reserved - round_up(kept_bytes, pool_step_bytes));
  if (freed == 0) return;
  pool.reserved -= freed;
  uncommit(pool.device, freed, 0);
  announce(Kind::resize, pool.device);
}

void synchronize() {
  if (!state().has_pools) return;
  const std::scoped_lock lock(mutex());
  for (Pool& pool : state().pools) trim(pool, pool.release_threshold);
}

bool take_pages(int device, std::size_t bytes) {
  const std::scoped_lock lock(mutex());
  bytes = std::min(bytes, largest_request);
  if (!make_room(device, Arena::whole_pages(bytes), bytes)) return false;
  announce(Kind::resize, device);
  return true;
}

void give_pages(int device, std::size_t bytes) {
  const std::scoped_lock lock(mutex());
  uncommit(device, Arena::whole_pages(bytes), bytes);
  announce(Kind::resize, device);
}

void announce(Kind kind, int device, const void* address, std::size_t bytes) {
  const MemoryListener listener = state().listener;
  if (listener == nullptr) return;
  const std::scoped_lock lock(mutex());
  MemoryEvent event{.kind = kind,
                    .device = device,
                    .address = reinterpret_cast<std::uintptr_t>(address),
                    .bytes = static_cast<std::int64_t>(bytes)};
  update_seat(device, [&](const Seat& seat) { event.reserved_bytes = seat.committed.now; });
  for (const Pool& pool : state().pools)
    event.cached_bytes += pool.device == device ? static_cast<std::int64_t>(spare_in(pool)) : 0;
  if (kind == Kind::fail) {
    event.free_bytes = static_cast<std::int64_t>(card().properties.totalGlobalMem) -
                       used_bytes(visible_cards()[device]);
  }
  listener(event);
}

extern "C" bool memprof_virtual_gpu_listen(MemoryListener listener) {
  state().listener = listener;
  return true;
}

}  // namespace memprof::virtual_gpu::heap
