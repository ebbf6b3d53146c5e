// Preloaded into every process under `memprof exec`. It starts the agent in one that links LibTorch
// or memprof::cuda, and in any other once that uses CUDA. Python's PyTorch has its own hook.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "built_with.hpp"
#include "exec/environment.hpp"
#include "memprof/export.hpp"

// What `thread_local` does, without the C++ library, which no process must get from us.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" int __cxa_thread_atexit_impl(void (*action)(void*), void* argument, void* library);
extern "C" void* __dso_handle;
// NOLINTEND(bugprone-reserved-identifier)

namespace {

using Path = std::array<char, PATH_MAX>;

constexpr const char* why_no_torch_agent =
    sizeof MEMPROF_LIBTORCH_VERSION > 1
        ? "the program's LibTorch is not " MEMPROF_LIBTORCH_VERSION ", which memprof was built with"
        : "a LibTorch program needs a memprof that was built with its LibTorch; install the full "
          "wheel, memprof, in place of memprof-lite";

void* agent_library = nullptr;

void* loaded(const char* name) { return dlopen(name, RTLD_LAZY | RTLD_NOLOAD); }

void leave_note(const char* folder, const char* reason) {
  Path path{};
  std::snprintf(path.data(), path.size(), "%s/%d.note", folder, getpid());
  if (std::FILE* note = std::fopen(path.data(), "w")) {
    std::fputs(reason, note);
    std::fclose(note);
  }
}

/// In the program's own copy of the library, if it links one. Null if it cannot start.
void* start_agent(const char* name, const char* why_not) {
  const char* libraries = std::getenv(memprof::exec_libraries_variable);
  const char* folder = std::getenv(memprof::exec_folder_variable);
  if (libraries == nullptr || folder == nullptr) return nullptr;
  Path path{};
  std::snprintf(path.data(), path.size(), "%s/%s", libraries, name);
  void* library = loaded(name);
  if (library == nullptr) library = dlopen(path.data(), RTLD_NOW);
  void* start = library != nullptr ? dlsym(library, "memprof_start_agent") : nullptr;
  if (start == nullptr) {
    leave_note(folder, why_not != nullptr ? why_not : dlerror());
    return nullptr;
  }
  reinterpret_cast<void (*)()>(start)();
  return agent_library = library;
}

void* start_cuda_agent() {
  const bool is_left_to_torch =
      loaded(memprof::libtorch_cuda_name) != nullptr && loaded(MEMPROF_CUDA_LIBRARY) == nullptr;
  return is_left_to_torch ? nullptr : start_agent(MEMPROF_CUDA_LIBRARY, nullptr);
}

void end_agent(void*) {
  if (agent_library != nullptr)
    reinterpret_cast<void (*)()>(dlsym(agent_library, "memprof_end_agent"))();
}

[[gnu::constructor]] void enter_process() {
  // On exit, a thread's own objects are destroyed before the static ones that a save needs.
  __cxa_thread_atexit_impl(&end_agent, nullptr, static_cast<void*>(&__dso_handle));
  if (loaded(MEMPROF_CUDA_LIBRARY) != nullptr) {
    start_cuda_agent();
  } else if (loaded(memprof::libtorch_cuda_name) != nullptr) {
    start_agent(MEMPROF_TORCH_LIBRARY, why_no_torch_agent);
  }
  dlerror();
}

}  // namespace

// For Python's hook: the handle of the library that watches CUDA's own calls, or null.
extern "C" MEMPROF_API void* memprof_cuda_agent() { return start_cuda_agent(); }

// CUDA's driver calls this as it starts, by CUDA_INJECTION64_PATH, and so does the virtual GPU.
extern "C" MEMPROF_API int InitializeInjection() {
  start_cuda_agent();
  return 1;
}

// NVTX calls this in each binary that uses it, by NVTX_INJECTION64_PATH.
extern "C" MEMPROF_API int InitializeInjectionNvtx2(void* tables) {
  void* library = start_cuda_agent();
  return library != nullptr
             ? reinterpret_cast<int (*)(void*)>(dlsym(library, "memprof_take_nvtx"))(tables)
             : 0;
}
