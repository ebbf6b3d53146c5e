// Runs a program in the foreground, as if it had been started directly.
#pragma once

#include "base/spawn.hpp"

namespace memprof::exec {

/// It gets our streams, our environment and the signals that are sent to us. Throws RunError if
/// it cannot be started.
Exit run_in_foreground(const std::vector<std::string>& command);

/// Dies of the program's signal, or returns its status.
int pass_on(const Exit& ending);

}  // namespace memprof::exec
