#include "models/job/spare_cores.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/host.hpp"
#include "base/units.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_helpers = 7;
/// Twice what a worker holds.
constexpr std::int64_t bytes_for_a_helper = gib;

std::int64_t helpers_for(const Request& request, const Plan& plan) {
  const auto is_virtual = [](const DeviceChoice& one) { return std::holds_alternative<Gpu>(one); };
  cpu_set_t cores;
  if (!request.use_spare_cores || !request.launcher.empty() || plan.installed || plan.sizes_pool ||
      !std::ranges::all_of(plan.devices, is_virtual) ||
      sched_getaffinity(0, sizeof cores, &cores) != 0)
    return 0;
  return std::min({std::int64_t{CPU_COUNT(&cores) - 1}, most_helpers,
                   available_host_bytes().value_or(0) / bytes_for_a_helper - 1});
}

}  // namespace

SpareCores::SpareCores(const Request& request, const Plan& plan,
                       const std::function<void()>& help) {
  for (std::int64_t i = helpers_for(request, plan); i > 0; --i) {
    threads_.emplace_back([help, i](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any().wait_for(lock, stop, std::chrono::seconds(2 * i),
                                             [] { return false; });
      if (!stop.stop_requested()) help();
    });
  }
}

void share_out(const Request& request, const Plan& plan, std::size_t count,
               const std::function<std::function<void(std::size_t)>(bool)>& start) {
  std::atomic<std::size_t> next = 0;
  std::exception_ptr error;
  std::once_flag failed;
  const auto take_turns = [&](bool is_helper) {
    try {
      std::function<void(std::size_t)> work;
      for (std::size_t index = 0; (index = next++) < count; work(index)) {
        if (!work) work = start(is_helper);
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { error = std::current_exception(); });
    }
  };
  {
    const SpareCores helpers(request, plan, [&] { take_turns(true); });
    take_turns(false);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace memprof
