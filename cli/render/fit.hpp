// The answers of `memprof fit`.
#pragma once

#include "base/units.hpp"
#include "cli/render/document.hpp"
#include "models/questions/largest.hpp"

namespace memprof::render {

Document fit_report(const Fit& fit, Units units);
/// Its middle, where layers may stay on the host.
Document placement_report(const Fit& fit, const Section& warnings, Units units);

std::int64_t cache_tokens(const Run& run);

std::string fit_as_json(const Fit& fit);
std::string fit_as_csv(const Fit& fit);

}  // namespace memprof::render
