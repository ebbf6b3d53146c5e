// Runs a program in the foreground, as if it had been started directly.
#pragma once

#include <optional>

#include "base/os/spawn.hpp"
#include "sandbox/sandbox.hpp"

namespace memprof::exec {

/// The signal with which to end the program now, or 0.
using EndingSignal = std::function<int()>;

/// It gets our streams, our environment and the signals that are sent to us. Throws RunError if
/// it cannot be started. Nothing that it starts outlasts it in a `sandbox`, which may be null.
///
/// `ending_signal`, if given, is asked a few times a second. Once it gives one, the program and all
/// that it started are ended, each before its children, and the result is empty.
std::optional<Exit> run_in_foreground(const std::vector<std::string>& command,
                                      sandbox::Sandbox* sandbox, const EndingSignal& ending_signal);

/// Whether SIGINT or SIGTERM came during any run so far.
bool was_interrupted();

/// Dies of the program's signal, or returns its status.
int pass_on(const Exit& ending);

}  // namespace memprof::exec
