// A runtime on one device, with what every runtime's runs get alike.
#pragma once

#include "models/questions/search.hpp"

namespace memprof {

/// Unique in a profile. `device_key` is the catalogue's key, "cpu" or "cuda:N".
std::string run_id(const std::string& device_key, const Workload& workload, const Request& request);

/// Whether more workers may share the model's runs: all are virtual, built in and local.
bool may_use_spare_cores(const LoadedModel& model);

class Sizer {
 public:
  /// The model must outlive it. Throws as LoadedModel::start does.
  Sizer(const LoadedModel& model, DeviceChoice device, JobCallbacks callbacks);

  const LoadedModel& model() const { return model_; }
  const RuntimeModule& runtime() const { return runtime_of(model_.request.options); }
  const std::optional<Ready>& worker() const { return target_.worker; }
  /// Null for a real device.
  const Gpu* gpu() const { return std::get_if<Gpu>(&device_); }
  /// With a worker of its own.
  std::shared_ptr<Sizer> twin() const {
    return std::make_shared<Sizer>(model_, device_, callbacks_);
  }

  /// Throws InputError or Stopped.
  Outcome size(const Workload& workload, const Trial& trial);
  /// The search along `axis` from `workload`.
  Search search(Axis axis, const Workload& workload, std::int64_t limit, const Trial& trial);

 private:
  const LoadedModel& model_;
  DeviceChoice device_;
  JobCallbacks callbacks_;
  Target target_;
};

}  // namespace memprof
