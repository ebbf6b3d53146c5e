// Whatever Windows answers, a process gets no size or one that its card could hold.
#include <cstdlib>

#include "base/units.hpp"
#include "cli/top/sources/wsl_sizes.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof::top;
  Snapshot snapshot;
  snapshot.gpu(0).name = "NVIDIA H100 80GB HBM3";
  snapshot.gpu(0).readings.set(Metric::memory_used, memprof::gib);
  snapshot.process(1).gpus.push_back({.index = 0});
  WslSizes().assign(parse_windows_counters({data, size}), snapshot);
  const Count bytes = snapshot.processes[0].gpu_memory_bytes();
  if (bytes ? *bytes < 0 || *bytes > 2 * memprof::gib : snapshot.warnings.empty()) std::abort();
  return 0;
}
