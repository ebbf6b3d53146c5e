// What differs between the versions of LibTorch. Each is told by what it has, and not by its
// number, so that nightly builds and later versions take the right branch.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <dlfcn.h>
#include <unwind.h>

#include <cstdint>

namespace memprof::capture {

/// Since 2.11, a snapshot can leave out the history of events, which may be long.
template <class Allocator>
auto segments_of(Allocator& allocator) {
  if constexpr (requires { allocator.snapshot({0, 0}, false); }) {
    return allocator.snapshot({0, 0}, /*include_traces=*/false).segments;
  } else {
    return allocator.snapshot({0, 0}).segments;
  }
}

/// An entry of the tables of cuBLAS's workspaces is a block, or later a block with its size.
template <class Entry>
std::uintptr_t address_of_workspace(const Entry& entry) {
  if constexpr (requires { entry.first; }) {
    return reinterpret_cast<std::uintptr_t>(entry.first.get());
  } else {
    return reinterpret_cast<std::uintptr_t>(entry.get());
  }
}

/// 2.16 allocates cuBLAS's workspace for each operation, in this function, and lists it in no
/// table. Null where there is no such function.
inline const void* find_workspace_allocator() {
  return dlsym(RTLD_DEFAULT, "_ZN2at4cuda25allocateCUDABlasWorkspaceEm");
}

/// Whether `function` led to the allocator's hook, from which this is called. It reads the stack,
/// since the size proves nothing: a workspace of 32 MiB is as large as many an activation.
inline bool is_called_from(const void* function) noexcept {
  struct Search {
    std::uintptr_t start;
    /// Twice as many as lie between that function and here.
    int frames_left = 14;
    bool found = false;
  } search{.start = reinterpret_cast<std::uintptr_t>(function)};
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* state) {
        auto& s = *static_cast<Search*>(state);
        s.found = _Unwind_GetRegionStart(frame) == s.start;
        return s.found || --s.frames_left == 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &search);
  return search.found;
}

}  // namespace memprof::capture
