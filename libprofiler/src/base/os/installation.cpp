#include "base/os/installation.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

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

fs::path kernel_cache(const fs::path& otherwise) {
  const auto given = [](const char* name) -> fs::path {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
  };
  fs::path caches = given("XDG_CACHE_HOME");
  if (caches.empty()) caches = given("HOME") / ".cache";
  caches = given("MEMPROF_CACHE").empty() ? caches / "memprof" : given("MEMPROF_CACHE");
  const fs::path folder = caches / "kernels" / MEMPROF_VERSION;
  std::error_code error;
  if (folder.is_absolute()) fs::create_directories(folder, error);
  return folder.is_absolute() && access(folder.c_str(), W_OK) == 0 ? folder : otherwise;
}

}  // namespace memprof
