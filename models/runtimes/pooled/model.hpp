// What the engines that serve from a paged pool have in common: vLLM and SGLang.
#pragma once

#include "models/runtimes/checkpoint.hpp"
#include "models/runtimes/pooled/start.hpp"
#include "profile/runs.hpp"

namespace memprof::pooled {

class Model : public CheckpointModel {
 public:
  // target.cpp
  Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const final;

  virtual Rules rules(const Gpu& gpu) const = 0;
  /// The command that starts the server which `workload` stands for.
  virtual Deployment deployment_of(const Workload& workload, const Gpu& gpu) const = 0;
  /// The workload's options, with those of the engine's defaults on that card that need no layers.
  virtual RunnerOptions with_defaults(const Workload& workload, const Gpu&) const {
    return workload.options;
  }
  /// What its --dtype auto loads.
  Dtype usual_dtype() const;

  /// The model that the command names to speculate with.
  std::optional<ModelSource> draft;

 protected:
  /// Throws InputError.
  Model(const Request& asked, std::string_view takes);

  /// With the model as the engine's command names it. That is a placeholder for a dtype which needs
  /// another checkpoint.
  Deployment named_deployment(const Workload& workload) const;
};

/// Whether that checkpoint gives that dtype. The engines quantise to FP8, and to nothing else.
inline bool loads_as(const ModelSpec& model, Dtype dtype) {
  if (model.stored) return dtype == Dtype::stored || !is_quantized(dtype);
  return dtype != Dtype::int8 && dtype != Dtype::int4;
}

/// Starts the user's own engine above virtual cards. The run is that of the card that has least to
/// spare, with the pool that the engine chose. Throws InputError where the Python has no such
/// engine or another version, or Stopped.
Run start_installed(const Model& model, const Deployment& deployment, const Gpu& gpu,
                    const Workload& workload, const std::function<bool()>& should_stop);

}  // namespace memprof::pooled
