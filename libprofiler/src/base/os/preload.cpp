#include "base/os/preload.hpp"

#include <cstdlib>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {

void prepend_to_list(const char* variable, const std::string& entry) {
  const char* old = std::getenv(variable);
  setenv(variable, (old != nullptr && *old != 0 ? entry + ":" + old : entry).c_str(), 1);
}

void preload(const std::filesystem::path& folder, const char* library) {
  if (folder.string().find_first_of(":;") != std::string::npos) {
    throw InputError("memprof's libraries cannot be loaded from " + in_quotes(folder.string()) +
                     ", whose path holds : or ;");
  }
  // By name, since LD_PRELOAD cannot hold a path with a space in it.
  prepend_to_list("LD_LIBRARY_PATH", folder);
  prepend_to_list("LD_PRELOAD", library);
}

}  // namespace memprof
