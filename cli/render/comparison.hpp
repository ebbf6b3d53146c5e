// The outcome of `memprof compare`.
#pragma once

#include "analysis/compare.hpp"
#include "base/units.hpp"
#include "cli/render/document.hpp"

namespace memprof::render {

Document comparison_report(const Comparison& comparison, Units units);
std::string comparison_as_json(const Comparison& comparison);

}  // namespace memprof::render
