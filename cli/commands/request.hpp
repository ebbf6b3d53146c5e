// From flags to a Request whose model is on this machine.
#pragma once

#include "cli/commands/commands.hpp"
#include "memprof/job.hpp"

namespace memprof::cli {

/// Fetches a hub model; its weights only once the rest has proved sound. Throws InputError or
/// RunError.
Request make_request(const RequestFlags& flags);

}  // namespace memprof::cli
