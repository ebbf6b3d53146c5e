// What a sandbox kept from the user's files and from the network, for the profile.
#pragma once

#include "memprof/run.hpp"
#include "sandbox/sandbox.hpp"

namespace memprof::exec {

/// Once the program has ended. Its folder is unset unless `scratch` holds something worth reading.
Withheld withheld_by(sandbox::Sandbox& sandbox, const std::filesystem::path& scratch);

}  // namespace memprof::exec
