// A model that a worker runs with LibTorch: as Transformers does, or as a generic server would.
#pragma once

#include "models/runtimes/checkpoint.hpp"

namespace memprof::transformers {

/// Runs `payload` on one device, with the reruns that explain an out-of-memory result.
Target start_worker(const LoadedModel& model, const std::variant<DecoderModel, Script>& payload,
                    const DeviceChoice& device, const JobCallbacks& callbacks);

class Model : public CheckpointModel {
 public:
  explicit Model(const Request& asked);

  Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const override;
  // changes.cpp
  std::vector<Change> changes(const Run& baseline) const override;
  Change resized(Axis axis, std::int64_t value) const override;
  // speeds.cpp
  void price(Recommendation& advice, const Change& change, const Run& baseline,
             const Run& trial) const override;

 private:
  /// What we know of a model's layers need not hold for the installed engine's.
  const ModelSpec& known() const { return installed ? outline_ : source.spec; }

  ModelSpec outline_{.stored = source.spec.stored};
};

// caveats.cpp
/// What a reader must know before trusting a run of the built-in decoder, or of the installed
/// engine.
void add_warnings(Run& run, const ModelSpec& model);
void add_installed_warnings(Run& run, const ModelSpec& model);
/// Whether SDPA is handed fewer KV heads than query heads.
bool passes_grouped_heads(const ModelSpec& model, const RunnerOptions& options);

}  // namespace memprof::transformers
