// Sets this process's environment so that the programs it starts load our libraries first.
#pragma once

#include <filesystem>
#include <string>

namespace memprof {

/// Puts `entry` first in a variable that holds a list joined by colons.
void prepend_to_list(const char* variable, const std::string& entry);

/// Throws InputError for a folder that such a list cannot hold.
void preload(const std::filesystem::path& folder, const char* library);

}  // namespace memprof
