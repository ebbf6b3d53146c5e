// How a program's own Profiler takes over from the one that `memprof exec` started in it.
#pragma once

#include <dlfcn.h>

namespace memprof {

class Profiler;

struct Handover {
  /// Before a Profiler starts on this CUDA device (-1 is the current one). True if `exec` watches
  /// that device; then the others must be called.
  bool (*make_way)(int device);
  /// With null if it could not start.
  void (*started)(Profiler* profiler);
  /// When it has finished.
  void (*ended)(Profiler* profiler);
};

/// Null outside `memprof exec`.
inline const Handover* handover() {
  return static_cast<const Handover*>(dlsym(RTLD_DEFAULT, "memprof_exec_handover"));
}

}  // namespace memprof
