// The speed of a user's own host, from a profile that was timed on it.
#pragma once

#include "models/runtimes/timing/prediction.hpp"

namespace memprof {

/// Adds to a run on a real card what a later calibration needs: the calls that it made.
void count_host_calls(Run& run, const ModelSpec& model);

/// Throws InputError.
Predictor calibrate(const Profile& timed);

}  // namespace memprof
