// A recording's Summary, for people and for scripts.
#pragma once

#include "cli/render/document.hpp"
#include "cli/top/summary/summary.hpp"

namespace memprof::top {

render::Document describe_summary(const Summary& summary, Units units);

/// In the format memprof.recording_summary, version 1.
std::string summary_as_json(const Summary& summary);

}  // namespace memprof::top
