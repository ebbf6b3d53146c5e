// The times that a workload would take on a card that is not here.
#pragma once

#include "memprof/profile.hpp"
#include "models/runtimes/timing/schedule.hpp"

namespace memprof {

/// The same load on a serving engine that has its defaults, to price a move to one.
inline Workload on_server(Workload workload) {
  workload.options = {.runtime = Runtime::server, .tp = workload.options.tp};
  return workload;
}

/// What launches a runtime without graphs, and on which host.
struct Predictor {
  Host host = typical_host();
  Launcher eager = Launcher::transformers;
  /// Those of the job, which the catalogue may lack.
  std::vector<Gpu> cards;

  /// Null if its figures are unknown.
  const Gpu* card_of(const Run& run) const;

  /// The model as the workload's runtime would quantise it, where its kernels are then not ours.
  std::optional<ModelSpec> with_runtimes_kernels(const ModelSpec& model, const Workload& workload,
                                                 const Gpu& gpu) const;

  /// Prefill and decode, each with its time and its operators.
  std::array<PhaseResult, 2> phases(const ModelSpec& model, const Workload& workload,
                                    const Gpu& gpu) const;

  double decode_ms(const ModelSpec& model, const Workload& workload, const Gpu& gpu) const;
  TimeRatio ratio(const ModelSpec& model, const Workload& from, const Workload& to,
                  const Gpu& gpu) const;

  /// Gives the phases of a virtual run their times.
  void time(Run& run, const ModelSpec& model, const Gpu& gpu) const;

  /// Replaces the advice for a launch-bound decode by changes that have a price.
  void price_speed_advice(Profile& profile, const ModelSpec& model) const;

 private:
  /// Of one GPU's share, with memprof's own kernels for a dtype that it quantises.
  std::array<PhaseResult, 2> phases_as_given(const ModelSpec& share, const Workload& workload,
                                             const Gpu& gpu) const;
};

}  // namespace memprof
