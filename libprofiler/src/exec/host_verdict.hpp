// Holds the host's peak to the RAM of the machine that a program is meant for.
#pragma once

#include "memprof/run.hpp"

namespace memprof::exec {

/// A run that the card holds and the RAM does not is then out of memory.
void judge_host(Run& run, std::optional<std::int64_t> ram_bytes);

}  // namespace memprof::exec
