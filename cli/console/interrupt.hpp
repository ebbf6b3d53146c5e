// Lets Ctrl-C, SIGTERM and SIGHUP stop the work in good order.
#pragma once

namespace memprof::cli {

/// From now on those signals only set `interrupted`, unless they were being ignored.
void catch_interrupts();

bool interrupted();

/// Dies of the signal that was caught, if one was, so that a calling script stops too.
void pass_on_interrupt();

}  // namespace memprof::cli
