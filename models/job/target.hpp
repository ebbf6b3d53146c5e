// One device that the job runs a model on, with the reruns that explain an out-of-memory result.
#pragma once

#include <memory>
#include <optional>

#include "memprof/job.hpp"
#include "models/job/plan.hpp"
#include "models/job/worker.hpp"

namespace memprof {

class Target {
 public:
  /// What every run on a target shares. The request and the plan must outlive the target.
  struct Context {
    const Request& request;
    const Plan& plan;
    std::function<bool()> should_stop;
    std::function<void(const std::string&)> on_notice;
  };

  /// How a run that tries something out differs from one of the sweep.
  struct Trial {
    /// In place of the request's.
    std::optional<std::int64_t> repeats;
    /// The virtual card shrinks to this. The Run's capacity and headroom stay those of the card.
    std::optional<std::int64_t> capacity_bytes;
    /// Whether a run that is out of memory stays without figures, to save its rerun.
    bool verdict_only = false;
  };

  /// Throws as Worker's constructor does.
  Target(const Context& context, const DeviceChoice& device);

  const Ready& ready() const { return worker_ ? worker_->ready() : without_worker_; }

  const Context& context() const { return context_; }
  const DeviceChoice& device() const { return device_; }
  const Predictor& predictor() const { return context_.plan.predictor; }

  std::optional<Counts> counts() const { return worker_ ? worker_->counts() : std::nullopt; }

  /// Why the weights cannot be loaded into the CPU's memory, if that is so.
  std::optional<std::string> host_shortage(Dtype dtype) const;

  /// Throws as Worker::run does.
  Run run(const Workload& workload, const Worker::StepCallback& on_step, const Trial& trial);

 private:
  Run run_in_worker(const Workload& asked, const Worker::StepCallback& on_step, const Trial& trial);
  Run run_once(const Task& task, const Worker::StepCallback& on_step);
  void rerun_uncapped(Run& run, Task task);
  void add_times(Run& run, const ModelSpec& model) const;

  Context context_;
  DeviceChoice device_;
  /// Null where the plan needs none.
  std::unique_ptr<Worker> worker_;
  Ready without_worker_;
  /// A real card's virtual twin.
  std::unique_ptr<Worker> twin_;
};

/// Unique in a profile. `device_key` is the catalogue's key, "cpu" or "cuda:N".
std::string run_id(const std::string& device_key, const Workload& workload, const Request& request);

}  // namespace memprof
