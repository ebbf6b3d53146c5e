// What `memprof history` prints.
#pragma once

#include "analysis/history.hpp"
#include "cli/render/report.hpp"

namespace memprof::render {

/// `histories` are of `profiles`, in that order.
Document history_report(std::span<const NamedProfile> profiles,
                        const std::vector<RunHistory>& histories, Units units);
std::string history_as_json(std::span<const NamedProfile> profiles,
                            const std::vector<RunHistory>& histories);

}  // namespace memprof::render
