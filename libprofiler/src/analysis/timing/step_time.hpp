// The time of a training step, from the operators of its parts.
#pragma once

#include "analysis/timing/latency.hpp"

namespace memprof {

/// The parts' names, besides prefill and decode.
inline constexpr const char* forward_part = "forward";
inline constexpr const char* backward_part = "backward";
inline constexpr const char* optimizer_part = "optimizer";

/// What a fused Adam reads and writes for each parameter, with 32-bit weights and state.
inline constexpr double adam_traffic_bytes = 28;

/// For all of a machine's ranks, which share its processor.
double host_update_ms(double parameters, bool is_fused);

/// Gives a run's step its time, or drops it and says why.
void time_step(Run& run, const CardCurves& curves, const Host& host);

/// Of the whole run, where its steps are known.
std::optional<double> planned_hours(const Run& run);

/// What cards are compared by: the whole run, or else a number of tokens or of steps, since a
/// program may size its batch by the card.
struct TrainingWork {
  const char* name;
  double hours;
};
std::optional<TrainingWork> training_work(const Run& run);

}  // namespace memprof
