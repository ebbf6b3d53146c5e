// Any two readings of a client, with a form feed between them, give possible sizes and loads.
#include <cstdlib>

#include "cli/top/formats/fdinfo.hpp"
#include "cli/top/formats/scan.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof::top;
  const DrmClient earlier = parse_fdinfo(before({data, size}, "\f"));
  DrmClient later = parse_fdinfo(after({data, size}, "\f"));
  for (const Count bytes : {earlier.vram_bytes, earlier.shared_bytes}) {
    if (bytes && (*bytes < 0 || *bytes > largest_size_bytes)) std::abort();
  }
  for (const auto& [engine, load] : engine_loads(earlier.engines, later.engines, 1)) {
    const bool possible = load >= 0 && load <= 100;
    if (!possible) std::abort();
  }
  return 0;
}
