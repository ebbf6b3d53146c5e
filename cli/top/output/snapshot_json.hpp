// A Snapshot as JSON, and back.
#pragma once

#include <string>
#include <string_view>

#include "base/json.hpp"
#include "cli/top/snapshot.hpp"

namespace memprof::top {

inline constexpr const char* snapshot_format = "memprof.snapshot";
inline constexpr std::int64_t snapshot_version = 1;

/// Each ends with a line feed.
std::string to_json_line(const Snapshot& snapshot);
std::string to_readable_json(const Snapshot& snapshot);

/// Whether it claims to be one.
bool is_snapshot(const Json& json);

/// Each throws InputError.
Snapshot read_snapshot(const Json& json);
Snapshot parse_snapshot(std::string_view text);

}  // namespace memprof::top
