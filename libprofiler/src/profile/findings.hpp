// A run's warnings, as data. Code tells them apart by their codes, and never by their texts.
#pragma once

#include <string_view>

#include "memprof/run.hpp"
#include "profile/finding_codes.hpp"

namespace memprof {

using Figures = std::map<std::string, std::int64_t>;

/// Each {NAME} in `wording` becomes that figure, as a size if its name ends in "bytes".
void warn(Run& run, FindingCode code, std::string wording, const Figures& figures = {});
/// The same for what may make the whole result wrong. It goes first.
void doubt(Run& run, FindingCode code, const std::string& wording, const Figures& figures = {});

void add_finding(Run& run, const Finding& finding);
void drop_findings(Run& run, FindingCode code);
/// Null if it has none with that code.
const Finding* find_finding(const Run& run, FindingCode code);

enum class Verdict : std::uint8_t { fits, does_not_fit, too_close };
/// Unset if it failed, or measured nothing.
std::optional<Verdict> verdict_of(const Run& run);

/// The texts alone, for `warnings` in JSON and CSV.
std::vector<std::string> warning_texts(const Run& run);

}  // namespace memprof
