// The files that `report` and `compare` take.
#pragma once

#include <string>
#include <variant>

#include "base/json.hpp"
#include "memprof/profile.hpp"

namespace memprof::cli {

/// A profile or a PyTorch memory snapshot, as a Profile; or JSON for which `is_other` holds.
/// Throws InputError with the file's name.
std::variant<Profile, Json> load_input(const std::string& path,
                                       bool (*is_other)(const Json&) = nullptr);

}  // namespace memprof::cli
