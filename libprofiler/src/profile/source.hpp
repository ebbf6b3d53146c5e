// Which state of the project a profile is of.
#pragma once

#include "memprof/profile.hpp"

namespace memprof {

/// The commit that GitHub Actions or GitLab CI names, and the time now. It starts no process.
Source source_from_variables();

/// HEAD of the working folder's repository, and its date; or else as above.
Source source_from_git();

}  // namespace memprof
