#include "base/os/installation.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

namespace memprof {

namespace fs = std::filesystem;

fs::path installation_root() {
  Dl_info info{};
  link_map* module = nullptr;
  dladdr1(reinterpret_cast<void*>(&installation_root), &info, reinterpret_cast<void**>(&module),
          RTLD_DL_LINKMAP);
  const bool in_library = module != nullptr && module->l_name[0] != '\0';
  std::error_code error;
  return fs::canonical(in_library ? module->l_name : "/proc/self/exe", error)
      .parent_path()
      .parent_path();
}

fs::path own_worker_path() { return installation_root() / "bin" / "memprof-worker"; }

fs::path worker_path() {
  const char* chosen = std::getenv("MEMPROF_WORKER");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return own_worker_path();
}

fs::path private_folder() { return installation_root() / "lib" / "memprof"; }

}  // namespace memprof
