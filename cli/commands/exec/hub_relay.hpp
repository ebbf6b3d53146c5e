// The only way from a sandboxed program to the hub. Its traffic there is encrypted, so no filter
// could tell a download from a commit: memprof makes the requests that only read, in its place.
#pragma once

#include "exec/launch.hpp"

namespace memprof::cli {

/// To HF_ENDPOINT, with whatever token the program sends. Throws InputError.
std::unique_ptr<exec::HubRelay> start_hub_relay();

}  // namespace memprof::cli
