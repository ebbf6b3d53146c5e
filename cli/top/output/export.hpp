// A Snapshot in Prometheus's text format.
#pragma once

#include "cli/top/snapshot.hpp"

namespace memprof::top {

inline constexpr const char* exposition_type = "text/plain; version=0.0.4; charset=utf-8";

/// In base units. A reading that is absent has no series.
std::string to_exposition(const Snapshot& snapshot);

}  // namespace memprof::top
