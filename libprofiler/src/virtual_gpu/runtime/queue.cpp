#include "virtual_gpu/runtime/queue.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace memprof::virtual_gpu {
namespace {

/// For a program that goes on for long outside every phase.
constexpr std::size_t most_entries = 1 << 20;

struct Queue {
  std::mutex mutex;
  std::vector<QueueEntry> entries;
  std::vector<QueueEntry> taken;
};

/// Null until it is first taken. Never destroyed: programs launch as they exit.
std::atomic<Queue*> kept_queue = nullptr;

}  // namespace

void enqueue(Queued kind, const void* stream, std::int64_t value, std::int64_t ranks) {
  Queue* queue = kept_queue;
  if (queue == nullptr) return;
  const QueueEntry entry{kind, reinterpret_cast<std::int64_t>(stream), value, ranks};
  const std::scoped_lock lock(queue->mutex);
  std::vector<QueueEntry>& entries = queue->entries;
  if (kind == Queued::kernels && !entries.empty() && entries.back().kind == kind &&
      entries.back().stream == entry.stream) {
    entries.back().value += value;
  } else if (entries.size() < most_entries) {
    entries.push_back(entry);
  }
}

const void*& launching_stream() {
  thread_local const void* stream = nullptr;
  return stream;
}

/// The entries since the last call, which last until the next. None if there was no transfer.
extern "C" std::size_t memprof_virtual_gpu_take_queue(const QueueEntry** first) {
  if (kept_queue == nullptr) {
    kept_queue = new Queue;
    // Another thread may hold the mutex.
    pthread_atfork(nullptr, nullptr, [] { kept_queue = nullptr; });
  }
  Queue& queue = *kept_queue;
  const std::scoped_lock lock(queue.mutex);
  queue.taken.assign(1, {Queued::drain});
  if (std::ranges::any_of(queue.entries, [](auto& one) { return one.kind >= Queued::pinned_copy; }))
    queue.taken.insert(queue.taken.begin(), queue.entries.begin(), queue.entries.end());
  queue.entries.clear();
  *first = queue.taken.data();
  return queue.taken.size() > 1 ? queue.taken.size() : 0;
}

}  // namespace memprof::virtual_gpu
