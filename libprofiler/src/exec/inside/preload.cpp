// Preloaded into every process under `memprof exec`. In one that links LibTorch, it loads the
// agent.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "built_with.hpp"
#include "exec/environment.hpp"

namespace {

constexpr const char* why_no_agent =
    sizeof MEMPROF_LIBTORCH_VERSION > 1
        ? "the program's LibTorch is not " MEMPROF_LIBTORCH_VERSION ", which memprof was built with"
        : "a C++ program needs a memprof that was built with its LibTorch; install the full wheel, "
          "memprof, in place of memprof-lite";

[[gnu::constructor]] void load_agent() {
  const char* agent = std::getenv(memprof::exec_agent_variable);
  const char* folder = std::getenv(memprof::exec_folder_variable);
  if (agent == nullptr || folder == nullptr ||
      dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr)
    return;
  if (dlopen(agent, RTLD_NOW | RTLD_GLOBAL) != nullptr) return;
  std::array<char, 4096> path{};
  std::snprintf(path.data(), path.size(), "%s/%d.note", folder, getpid());
  if (std::FILE* note = std::fopen(path.data(), "w")) {
    std::fputs(why_no_agent, note);
    std::fclose(note);
  }
}

}  // namespace
