// Reading /proc and /sys, where anything may vanish or be forbidden. What cannot be read is empty.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace memprof::top {

std::string read_kernel_file(const std::string& path);
/// The bare names in a folder. If it cannot be opened, errno says why.
std::vector<std::string> names_in(const std::string& folder);
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
std::string link_of(const std::string& link);

}  // namespace memprof::top
