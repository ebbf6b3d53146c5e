#include "models/workers/spare_cores.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/os/host.hpp"
#include "base/units.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_helpers = 7;
/// Twice what a worker holds.
constexpr std::int64_t bytes_for_a_helper = gib;

std::int64_t helper_count() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 0;
  return std::min({std::int64_t{CPU_COUNT(&cores) - 1}, most_helpers,
                   available_host_bytes().value_or(0) / bytes_for_a_helper - 1});
}

}  // namespace

SpareCores::SpareCores(bool may_help, const std::function<void()>& help) {
  // A helper may start helpers of its own, so all share one count.
  static std::atomic<std::int64_t> at_work = 0;
  const std::int64_t most = may_help ? helper_count() : 0;
  for (std::int64_t i = most; i > 0; --i) {
    threads_.emplace_back([help, i, most](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(2 * i),
                                             [] { return false; });
      if (stop.stop_requested()) return;
      if (++at_work <= most) help();
      --at_work;
    });
  }
}

void share_out(bool may_help, std::size_t count,
               const std::function<std::function<void(std::size_t)>(bool)>& start) {
  std::atomic<std::size_t> next = 0;
  // Each is written by the one thread that took it.
  std::vector<char> given_back(count);
  std::function<void(std::size_t)> own = start(false);
  {
    const SpareCores helpers(may_help, [&] {
      std::function<void(std::size_t)> work;
      for (std::size_t index = 0; (index = next++) < count;) {
        try {
          if (!work) work = start(true);
          work(index);
        } catch (...) {
          given_back[index] = 1;
          return;
        }
      }
    });
    try {
      for (std::size_t index = 0; (index = next++) < count;) own(index);
    } catch (...) {
      next = count;
      throw;
    }
  }
  for (std::size_t index = 0; index < count; ++index) {
    if (given_back[index] != 0) own(index);
  }
}

}  // namespace memprof
