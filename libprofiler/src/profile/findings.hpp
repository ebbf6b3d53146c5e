// A run's warnings, as data. Code tells them apart by their codes, and never by their texts.
#pragma once

#include <string_view>

#include "memprof/run.hpp"

namespace memprof {

/// The codes that something other than their source looks for.
namespace codes {
inline constexpr const char* unanswered_reads = "unanswered_reads";
inline constexpr const char* cut_short = "cut_short";
inline constexpr const char* ended_abruptly = "ended_abruptly";
inline constexpr const char* lost_trace_records = "lost_trace_records";
inline constexpr const char* memory_fraction = "memory_fraction";
inline constexpr const char* much_slack = "much_slack";
inline constexpr const char* products_outside = "products_outside";
inline constexpr const char* one_gpu_of_several = "one_gpu_of_several";
/// The margin is inside our measured error. Its text says what would settle it.
inline constexpr const char* too_close = "too_close";
}  // namespace codes

using Figures = std::map<std::string, std::int64_t>;

/// Each {NAME} in `wording` becomes that figure, as a size if its name ends in "bytes".
void warn(Run& run, const char* code, std::string wording, const Figures& figures = {});
/// The same for what may make the whole result wrong. It goes first.
void doubt(Run& run, const char* code, const std::string& wording, const Figures& figures = {});

void add_finding(Run& run, const Finding& finding);
void drop_findings(Run& run, std::string_view code);
/// Null if it has none with that code.
const Finding* find_finding(const Run& run, std::string_view code);

enum class Verdict : std::uint8_t { fits, does_not_fit, too_close };
/// Unset if it failed, or measured nothing.
std::optional<Verdict> verdict_of(const Run& run);

/// One for each warning, also where a program or an earlier release gave only the text.
std::vector<Finding> findings_of(const Run& run);

}  // namespace memprof
