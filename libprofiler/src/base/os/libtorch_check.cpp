#include "base/os/libtorch_check.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <fstream>

#include "base/text.hpp"
#include "built_with.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

constexpr const char* remedy =
    "install torch==" MEMPROF_LIBTORCH_VERSION " for CUDA " MEMPROF_CUDA_MAJOR;
constexpr bool has_libtorch = sizeof MEMPROF_LIBTORCH_VERSION > 1;

/// Such as "2.11.0+cu130", or empty.
std::string version_in(const fs::path& root) {
  std::ifstream python(root / "version.py");
  for (std::string line; std::getline(python, line);) {
    const std::vector<std::string> parts = split_at(line, '\'');
    if (line.starts_with("__version__") && parts.size() == 3) return parts[1];
  }
  std::string version;
  std::ifstream(root / "build-version") >> version;
  return version;
}

}  // namespace

void check_libtorch(const fs::path& libc10) {
  const fs::path root = libc10.lexically_normal().parent_path().parent_path();
  const std::string version = version_in(root);
  const std::vector<std::string> parts = split_at(version, '+');
  const bool other_cuda = parts.size() > 1 && !parts[1].starts_with("cu" MEMPROF_CUDA_MAJOR) &&
                          !parts[1].starts_with("git");
  if (version.empty() || version == MEMPROF_LIBTORCH_BUILD) return;
  if (parts[0] == MEMPROF_LIBTORCH_VERSION && !other_cuda) return;
  throw InputError(fmt::format("memprof was built with LibTorch {}, and the one in {} is {}; {}",
                               MEMPROF_LIBTORCH_VERSION, in_quotes(root.string()),
                               printable(version), remedy));
}

void check_linked_libtorch() {
  // The smallest of its libraries, and the one that all the others load.
  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_LOCAL);
  link_map* map = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) {
    throw InputError(fmt::format(
        "LibTorch was not found; {}, or put its lib folder on LD_LIBRARY_PATH", remedy));
  }
  check_libtorch(map->l_name);
}

std::string describe_build() {
  if (!has_libtorch) return "no LibTorch";
  return std::string("LibTorch " MEMPROF_LIBTORCH_VERSION ", CUDA " MEMPROF_CUDA_VERSION) +
         (MEMPROF_ENGINE != 0 ? "" : ", no built-in engine");
}

std::string why_no_builtin_engine() {
  if (MEMPROF_ENGINE != 0) return "";
  return has_libtorch ? "this memprof was built without it; build with nvcc and LibTorch 2.11 or "
                        "later for CUDA 13"
                      : "this memprof was built without LibTorch; install the full wheel, memprof, "
                        "in place of memprof-lite";
}

}  // namespace memprof
