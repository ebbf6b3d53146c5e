// What memprof_hook/libraries.py calls, in a Python program that uses CUDA without PyTorch.
#include "capture/cuda/backend.hpp"
#include "capture/cuda/buffers.hpp"
#include "capture/native_stacks.hpp"
#include "memprof/cuda_profiler.hpp"

extern "C" {

/// As NativeStacks::python_stack, which the caller keeps alive until it sets another.
MEMPROF_API void memprof_python_set_stack(const char* stack) {
  memprof::capture::NativeStacks::python_stack = stack;
}

MEMPROF_API void memprof_python_allocate(const void* pointer, std::size_t bytes) {
  memprof::capture::Buffers::of_process().take_arenas_as_pools();
  memprof::arena_allocate(pointer, bytes);
}

MEMPROF_API void memprof_python_free(const void* pointer) { memprof::arena_free(pointer); }

MEMPROF_API void memprof_python_note_growing_arena() { memprof::capture::note_growing_arena(); }

}  // extern "C"
