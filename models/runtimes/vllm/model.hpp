// A model that `vllm serve` serves.
#pragma once

#include "models/runtimes/checkpoint.hpp"
#include "models/runtimes/vllm/start.hpp"

namespace memprof::vllm {

const FlagTable& flag_table();

class Model : public CheckpointModel {
 public:
  explicit Model(const Request& asked);

  // target.cpp
  Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const override;
  // changes.cpp
  std::vector<Change> changes(const Run& baseline) const override;

  /// The command that starts the server which `workload` stands for.
  Deployment deployment_of(const Shard& shard, const Workload& workload) const;
  /// What its --dtype auto loads.
  Dtype usual_dtype() const;

 private:
  /// What `vllm serve` takes for the model.
  std::string served_name_;
};

/// Starts the user's own vLLM above virtual cards. The run is that of the card that has least to
/// spare, with the pool that vLLM logged. Throws InputError where the Python has no vLLM or another
/// version, or Stopped.
Run start_installed(const Model& model, const Deployment& deployment, const Gpu& gpu,
                    const Workload& workload, const std::function<bool()>& should_stop);

}  // namespace memprof::vllm
