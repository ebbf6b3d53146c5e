// Runs a program in the foreground, as if it had been started directly.
#pragma once

#include <optional>

#include "base/spawn.hpp"

namespace memprof::exec {

/// It gets our streams, our environment and the signals that are sent to us. Throws RunError if
/// it cannot be started.
///
/// `has_done_enough`, if given, is asked a few times a second. Once it holds, the program and all
/// that it started are ended, and the result is empty.
std::optional<Exit> run_in_foreground(const std::vector<std::string>& command,
                                      const std::function<bool()>& has_done_enough);

/// Whether SIGINT or SIGTERM came during any run so far.
bool was_interrupted();

/// Dies of the program's signal, or returns its status.
int pass_on(const Exit& ending);

}  // namespace memprof::exec
