// This machine's processor and memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace memprof {

std::string cpu_name();

/// The RAM that could be taken now without swapping, within any cgroup's limit. `root` is "/"
/// outside tests.
std::optional<std::int64_t> available_host_bytes(const std::filesystem::path& root = "/");

/// All of its RAM.
std::optional<std::int64_t> total_host_bytes();

/// A figure in kB from /proc/self/status, such as "VmData", in bytes.
std::optional<std::int64_t> process_status_bytes(const std::string& key);

}  // namespace memprof
