// For a reader that must look at a file's JSON before it knows that it is a profile.
#pragma once

#include "base/json.hpp"
#include "base/units.hpp"
#include "memprof/profile.hpp"

namespace memprof {

inline constexpr std::int64_t largest_profile_bytes = 512 * mib;

/// What an earlier release wrote, in today's form. No other code knows an old one.
Json migrated(Json profile);

/// Throws InputError.
Profile read_profile(const Json& json);

}  // namespace memprof
