// The source of events for a program without LibTorch: CUDA's own allocation calls.
#pragma once

#include "capture/backend.hpp"

namespace memprof::capture {

/// `index` is -1 for the current device. Throws InputError.
std::unique_ptr<Backend> make_calls_backend(int index);

/// Whether the pointer is in one of the process's Buffers. One from before the first backend is
/// adopted.
bool find_buffer(const void* pointer);

/// The program has an arena that takes more than it needs, where the card has room.
void note_growing_arena();

}  // namespace memprof::capture
