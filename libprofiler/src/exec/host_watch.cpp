#include "exec/host_watch.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>

#include "base/units.hpp"
#include "exec/environment.hpp"
#include "exec/resident.hpp"
#include "profile/finalise.hpp"

namespace memprof::exec {
namespace {

/// A thread can touch some 20 MiB of new memory in this time.
constexpr std::chrono::milliseconds time_between_glances(10);
/// Surveys take a tenth of a core at most, unless glances are in doubt.
constexpr int rest_after_survey = 9;
/// Of the peak, by how much a glance may fall short.
constexpr double glance_error = 0.01;

/// Null if the process has none yet.
std::shared_ptr<virtual_gpu::Tally> map_tally(const std::filesystem::path& path) {
  constexpr off_t size = sizeof(virtual_gpu::Tally);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  void* mapped = lseek(file, 0, SEEK_END) == size
                     ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  close(file);
  if (mapped == MAP_FAILED) return nullptr;
  return {static_cast<virtual_gpu::Tally*>(mapped), [](void* tally) { munmap(tally, size); }};
}

std::int64_t take_most(virtual_gpu::HostGauge& gauge) {
  const std::int64_t most = std::atomic_ref(gauge.most).exchange(0);
  return std::max(most, std::atomic_ref(gauge.now).load());
}

std::int64_t declared_late(const std::shared_ptr<virtual_gpu::Tally>& tally) {
  return tally ? std::atomic_ref(tally->declared_late_bytes).load() : 0;
}

/// Managed memory that its card has no room for lives on the host.
std::int64_t spilled_bytes(const Profile& profile) {
  std::int64_t bytes = 0;
  for (const Run& run : profile.runs) {
    const Memory& m = run.memory;
    if (m.managed_bytes && m.headroom_bytes)
      bytes += std::max<std::int64_t>(0, *m.managed_bytes - *m.headroom_bytes);
  }
  return bytes;
}

std::optional<std::int64_t> number_in(const std::filesystem::path& path) {
  std::int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

HostWatch::HostWatch(std::filesystem::path folder) : folder_(std::move(folder)) {
  // Signals are for the thread that passes them on.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void HostWatch::watch(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point next_survey; !stop.stop_requested();) {
    if (const auto start = Clock::now(); start >= next_survey) {
      survey();
      next_survey = Clock::now() + rest_after_survey * (Clock::now() - start);
    }
    if (!glance()) next_survey = {};
    std::this_thread::sleep_for(time_between_glances);
  }
}

void HostWatch::survey() {
  const std::vector<pid_t> pids = descendants();
  std::vector<Surveyed> found;
  bool any_declared = false;
  for (const pid_t pid : pids) {
    const auto tally = map_tally(folder_ / (std::to_string(pid) + virtual_gpu::tally_extension));
    const std::int64_t late = declared_late(tally);
    // A fork has its parent's declared pages too.
    any_declared = any_declared || (tally && std::atomic_ref(tally->declared.now) > 0);
    const auto bytes = proportional_bytes(pid, any_declared);
    const auto anonymous = anonymous_bytes(pid);
    if (!bytes || !anonymous) continue;
    const auto mapped = number_in(folder_ / (std::to_string(pid) + exec_mapped_extension));
    found.push_back({pid, *bytes + mapped.value_or(0), *anonymous, late, tally});
  }
  // The shares of a page add up only if none of its sharers has left meanwhile.
  const std::vector<pid_t> after = descendants();
  std::erase_if(found, [&](const Surveyed& one) {
    return std::ranges::count(after, one.pid) == 0 || !anonymous_bytes(one.pid);
  });
  glance();
  processes_ = std::move(found);
}

bool HostWatch::glance() {
  std::int64_t total = 0;
  std::int64_t doubt = 0;
  std::int64_t pinned = 0;
  std::erase_if(processes_, [&](const Surveyed& process) {
    const auto anonymous = anonymous_bytes(process.pid);
    const std::int64_t declared = process.tally ? take_most(process.tally->declared) : 0;
    const std::int64_t newly_declared = declared_late(process.tally) - process.declared_late_bytes;
    const std::int64_t growth =
        anonymous.value_or(process.anonymous_bytes) - process.anonymous_bytes - newly_declared;
    // Growth up to that size may be the touching of what is declared.
    total += std::max<std::int64_t>(0, process.bytes + std::min<std::int64_t>(0, growth)) +
             std::max(declared, growth);
    doubt += std::max<std::int64_t>(0, std::min(declared, growth));
    if (process.tally) pinned += take_most(process.tally->pinned);
    return !anonymous;
  });
  if (total > 0) peak_bytes_ = std::max(total, peak_bytes_.value_or(0));
  pinned_bytes_ = std::max(pinned_bytes_, pinned);
  return static_cast<double>(total + doubt) <=
         (1 + glance_error) * static_cast<double>(peak_bytes_.value_or(0));
}

void HostWatch::stop() {
  thread_ = {};
  glance();
  // It ended before the first look. The kernel's own figure has the pages of its files too.
  if (rusage usage{};
      !peak_bytes_ && can_list_children() && getrusage(RUSAGE_CHILDREN, &usage) == 0)
    peak_bytes_ = usage.ru_maxrss * kib;
}

void HostWatch::describe(Profile& profile) const {
  std::optional<std::int64_t> peak = peak_bytes_;
  std::int64_t virtually_pinned = pinned_bytes_;
  std::optional<std::int64_t> really_pinned;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() == exec_pinned_extension)
      really_pinned = really_pinned.value_or(0) + number_in(path).value_or(0);
    // A process may have come and gone between two surveys.
    const auto tally = path.extension() == virtual_gpu::tally_extension ? map_tally(path) : nullptr;
    if (!tally || tally->declared.most == 0) continue;
    peak = std::max(tally->declared.most, peak.value_or(0));
    virtually_pinned = std::max(virtually_pinned, tally->pinned.most);
  }
  if (peak) peak = std::max(*peak, spilled_bytes(profile));
  for (Run& run : profile.runs) {
    Memory& m = run.memory;
    m.host_pinned_bytes =
        run.device.kind == DeviceKind::virtual_gpu ? virtually_pinned : really_pinned;
    if (peak) m.host_peak_bytes = std::max(*peak, m.host_pinned_bytes.value_or(0));
    if (!peak) explain(run, {"host_peak_bytes"}, "/proc does not list a process's children");
    if (!m.host_pinned_bytes)
      explain(run, {"host_pinned_bytes"}, "on a real card, only PyTorch in Python tells it");
  }
}

}  // namespace memprof::exec
