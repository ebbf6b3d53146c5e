// What the runtimes that read a config.json have in common.
#pragma once

#include "models/formats/source.hpp"
#include "models/runtimes/runtime.hpp"

namespace memprof {

class CheckpointModel : public LoadedModel {
 public:
  const ModelSpec* spec() const override { return &source.spec; }

  ModelSource source;

 protected:
  /// Reads the model, and chooses its engine. `installed_takes` lists the flags that the user's own
  /// takes. Throws InputError.
  CheckpointModel(const Request& asked, std::string_view installed_takes);

  /// The request's, or else `own`.
  std::vector<Dtype> dtypes(Dtype own) const;
  /// `as_stored` says whether that dtype keeps the checkpoint's quantised format.
  Workload workload_in(Dtype dtype, bool as_stored);
  /// For the dtypes that do not.
  void note_format_set_aside(const std::vector<std::string>& dtypes);

  /// `left_out` says who leaves it out, or is null.
  void note_vision_tower(const char* left_out);

 private:
  void choose_engine(std::string_view installed_takes);
};

inline bool loads_vision(const ModelSpec& model, const RunnerOptions& options) {
  return !model.has_text_class || style_of(options).is_server;
}

/// Checks that the model can run in this dtype and over this many GPUs. Throws InputError.
void check_workload(const ModelSpec& model, const Workload& workload, bool on_virtual_gpu);

/// For a run of an installed engine, whose hook has listed the places.
void add_unanswered_reads_warning(Run& run);

}  // namespace memprof
