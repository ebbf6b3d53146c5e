// The last step for every run, whatever made it, and the reasons for the figures that it lacks.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// Whether the card had room for the request, so that a limit of the program's own refused it.
bool was_limited(const OutOfMemory& failure);

/// Derives the footprint, the headroom and the cause of running out of memory, and drops the reason
/// of each figure that is known after all. It may be called again.
void finalise(Run& run);

/// Says why these figures, named as in the JSON, are unknown if they turn out to be.
void explain(Run& run, std::initializer_list<const char*> figures, const std::string& reason);
/// That reason, or "unknown".
std::string why_missing(const Run& run, const std::string& figure);

/// Each unsets some figures, for `reason`: all of Memory, its categories, or the phases' times.
void forget_memory(Run& run, const std::string& reason);
void forget_split(Run& run, const std::string& reason);
void forget_times(Run& run, const std::string& reason);

/// Whether its figures come from a card with no limit.
inline bool is_rerun(const Run& run) {
  return run.out_of_memory && run.out_of_memory->rerun_uncapped;
}
/// Gives a run that is out of memory the figures of the same work on a card with no limit.
void take_uncapped_figures(Run& run, Run rerun);

/// Sets the status and the error of a run that has `out_of_memory`.
void fail_for_memory(Run& run);

}  // namespace memprof
