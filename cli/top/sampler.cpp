#include "cli/top/sampler.hpp"

#include <algorithm>

#include "cli/top/formats/scan.hpp"
#include "memprof/error.hpp"

namespace memprof::top {

Sampler::Sampler(std::unique_ptr<Source> source, SamplerOptions options)
    : source_(std::move(source)),
      traits_(source_->traits()),
      options_(std::move(options)),
      table_(traits_.proc),
      meter_(traits_.proc) {
  if (traits_.local) inspections_.emplace(options_.pid, options_.load_log, traits_.proc);
}

void Sampler::add_missing_gpus(Snapshot& snapshot, const std::string& reason) {
  for (const Gpu& gpu : snapshot.gpus) known_gpus_[gpu.index] = stale_copy(gpu, "");
  for (const auto& [index, gpu] : known_gpus_) {
    if (snapshot.find_gpu(index) == nullptr) snapshot.gpu(index) = stale_copy(gpu, reason);
  }
}

std::optional<Snapshot> Sampler::read() {
  if (absence_) return Snapshot{.warnings = {*absence_}};
  std::optional<Snapshot> snapshot;
  std::string reason = "it is missing from the source's sample";
  try {
    snapshot = source_->read();
    if (first_) traits_ = source_->traits();
  } catch (const std::runtime_error& error) {
    const std::string message = error.what();
    if (first_ && options_.gpu_optional) {
      // No source has answered, and the released name for that is the first one's.
      traits_.backend = before(traits_.backend, "+");
      absence_ = "no GPU is measured: " + message.substr(0, message.find(';'));
      return Snapshot{.warnings = {*absence_}};
    }
    if (first_ || !traits_.live) throw;
    snapshot.emplace();
    reason = message;
  }
  if (snapshot) add_missing_gpus(*snapshot, reason);
  return snapshot;
}

void Sampler::add_host(Snapshot& snapshot) {
  const double now_s = steady_time_s();
  table_.describe(snapshot.processes, options_.pid, now_s);
  if (options_.system) snapshot.system = meter_.read(now_s);
}

std::optional<Snapshot> Sampler::sample() {
  std::optional<Snapshot> result = read();
  if (!result) return {};
  if (first_ && traits_.local && options_.processes) {
    // CPU use and NVML's counters are differences between two readings.
    Snapshot earlier = *result;
    add_host(earlier);
    std::this_thread::sleep_for(Seconds(shortest_cpu_window_s));
    if (traits_.warms_up) result = read();
    if (!result) return {};
  }
  Snapshot& snapshot = *result;
  snapshot.backend = traits_.backend;
  snapshot.source = traits_.origin;
  if (traits_.live) snapshot.time_unix_s = unix_time_now();
  if (!options_.system) snapshot.system.reset();
  if (!options_.processes) snapshot.processes.clear();
  if (traits_.local) add_host(snapshot);
  keep_devices(snapshot, options_.devices);
  if (inspections_) {
    inspections_->attach(snapshot.processes,
                         first_ ? options_.patience : std::chrono::milliseconds(0));
  }
  assessor_.assess(snapshot);

  if (const Count pid = options_.pid) {
    const bool strangers =
        traits_.local && std::ranges::count(snapshot.processes, Match::none, &Process::match) > 0;
    std::erase_if(snapshot.processes, [&](const Process& process) { return process.pid != *pid; });
    for (Gpu& gpu : snapshot.gpus) gpu.lists_processes = false;
    const std::string name = "process " + std::to_string(*pid);
    if (snapshot.processes.empty()) {
      if (first_ && traits_.live) throw InputError("there is no " + name);
      snapshot.warn(name + (traits_.live ? " has ended" : " is not in this sample"));
    } else if (strangers && snapshot.processes[0].gpus.empty()) {
      snapshot.warn("the driver lists pids from outside this container; " + name + " may be one");
    }
  }
  std::ranges::sort(snapshot.processes, {}, &Process::pid);
  first_ = false;
  return result;
}

}  // namespace memprof::top
