// Keeps the order of a program's launches, waits and transfers, once Python's hook has asked.
#pragma once

#include "virtual_gpu/queue_entry.hpp"

namespace memprof::virtual_gpu {

using Queued = QueueEntry::Kind;

void enqueue(Queued kind, const void* stream = nullptr, std::int64_t value = 0,
             std::int64_t ranks = 0);

/// The stream of this thread's launches, until it names another.
const void*& launching_stream();

}  // namespace memprof::virtual_gpu
