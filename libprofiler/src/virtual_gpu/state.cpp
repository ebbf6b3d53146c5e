#include "virtual_gpu/state.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include <pthread.h>
#include <tuple>
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/runtime/queue.hpp"

namespace memprof::virtual_gpu {
namespace {

/// Finding a caller is slow, so only the first reads are placed.
constexpr std::int64_t placed_read_backs = 200;

Tally private_tally;
std::mutex tally_mutex;

/// This process's own file, at `place` if that is given. Null if there can be none.
Tally* map_tally(Tally* place) {
  const char* folder = std::getenv(exec_folder_variable);
  if (folder == nullptr) return nullptr;
  const std::string path = std::string(folder) + "/" + std::to_string(getpid()) + tally_extension;
  const int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void* mapped = map_file(file, sizeof(Tally), place);
  if (file >= 0) close(file);
  return static_cast<Tally*>(mapped);
}

/// The address stays, since Python's hook holds it.
void leave_parents_tally() {
  if (map_tally(&tally()) != nullptr) return;
  std::ignore = mmap(&tally(), sizeof(Tally), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

Tally* open_tally() {
  Tally* kept = map_tally(nullptr);
  if (kept == nullptr) return &private_tally;
  pthread_atfork(nullptr, nullptr, &leave_parents_tally);
  return kept;
}

}  // namespace

void* map_file(int file, std::size_t bytes, void* place) {
  if (file < 0 || posix_fallocate(file, 0, static_cast<off_t>(bytes)) != 0) return nullptr;
  const int flags = MAP_SHARED | (place != nullptr ? MAP_FIXED : 0);
  void* mapped = mmap(place, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  return mapped == MAP_FAILED ? nullptr : mapped;
}

Tally& tally() {
  static Tally* const instance = open_tally();
  return *instance;
}

bool is_tally_kept() { return &tally() != &private_tally; }

Arena& arena() {
  // Never destroyed: LibTorch frees device memory from its own static destructors.
  static auto* instance = new Arena;
  return *instance;
}

std::int64_t launches() { return std::atomic_ref(tally().launches).load(); }

void count_transfer() { std::atomic_ref(tally().launches).fetch_add(1, std::memory_order_relaxed); }

void count_launch() {
  count_transfer();
  enqueue(Queued::kernels, launching_stream(), 1);
}

void count_read_back() {
  if (std::atomic_ref(tally().read_backs)++ >= placed_read_backs || !is_tally_kept()) return;
  const std::string name = calling_place().substr(0, sizeof(Tally::Place::name) - 1);
  const std::scoped_lock lock(tally_mutex);
  for (Tally::Place& place : tally().places) {
    if (place.count > 0 && name != place.name.data()) continue;
    name.copy(place.name.data(), name.size());
    ++place.count;
    return;
  }
}

void* new_handle() {
  static std::atomic<std::uintptr_t> next = 0x10000;
  return reinterpret_cast<void*>(next += 0x100);
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

// For the hook in Python.
extern "C" const Tally* memprof_virtual_gpu_tally() { return &tally(); }

extern "C" constinit const Control memprof_virtual_gpu_control = {
    .set_capacity = [](std::int64_t bytes) { card().properties.totalGlobalMem = bytes; },
    .launches = &launches,
    .read_backs = [] { return std::atomic_ref(tally().read_backs).load(); },
};

}  // namespace memprof::virtual_gpu
