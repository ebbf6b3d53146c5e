// Any bytes give a profile whose figures are not negative, or an InputError.
#include <cstdlib>

#include "memprof/error.hpp"
#include "recording/snapshot/import.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  try {
    for (const Run& run : import_snapshot({data, size}).runs) {
      if (run.memory.peak_bytes < 0 || run.timeline.size() > 128) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
