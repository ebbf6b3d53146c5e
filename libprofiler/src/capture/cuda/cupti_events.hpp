// A real card's memory events, from CUPTI's callbacks around the driver's calls. Every runtime,
// static or shared, goes through those. Unlike CUPTI's activity records they come on the calling
// thread, which has the stack, and their structures are the same in every version.
#pragma once

#include "virtual_gpu/memory_event.hpp"

namespace memprof::capture {

/// Throws InputError if CUPTI is missing, or another tool has it.
void listen_to_cupti(virtual_gpu::MemoryListener listener);
void leave_cupti() noexcept;

/// Pools shrink with no call to tell of it. This sends the card's figures as they are now.
void refresh_cupti_figures(int device);

}  // namespace memprof::capture
