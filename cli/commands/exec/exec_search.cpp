#include "cli/commands/exec/exec_search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/bisect.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/console/output.hpp"
#include "memprof/error.hpp"
#include "models/questions/search.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::cli {
namespace {

/// Ends a search at a run that says nothing about memory.
struct NoVerdict {
  std::int64_t value;
};

/// The fullest card's run. A program that caught the error has fitted only something smaller.
std::optional<Run> deciding_run(const exec::Outcome& outcome) {
  const std::vector<Run>& runs = outcome.profile.runs;
  if (exec::was_interrupted()) return std::nullopt;
  const auto short_of_memory = std::ranges::find_if(
      runs, [](const Run& run) { return run.out_of_memory || lacks_only_ram(run); });
  if (short_of_memory != runs.end()) {
    Run run = *short_of_memory;
    run.status = Status::out_of_memory;
    return run;
  }
  Run run = std::ranges::min(runs, {}, [](const Run& one) { return one.memory.headroom_bytes; });
  if (!outcome.exit.succeeded() || run.status != Status::ok || !run.memory.peak_reserved_bytes)
    return std::nullopt;
  return run;
}

/// The least value whose peak is that of the highest which was `tried`.
std::int64_t start_of_plateau(std::vector<std::int64_t> tried,
                              const std::function<std::int64_t(std::int64_t)>& peak_at) {
  std::ranges::sort(tried);
  const std::int64_t top = peak_at(tried.back());
  const auto is_below = [&](std::int64_t value) { return peak_at(value) != top; };
  const auto level = std::ranges::find_if_not(tried, is_below);
  if (level == tried.begin() || is_below(*level - 1)) return *level;
  return last_fitting(level[-1], *level - 1, is_below) + 1;
}

}  // namespace

ProgramSearch::ProgramSearch(const std::string& flag, exec::Program program)
    : program_(std::move(program)) {
  const std::size_t equals = flag.find('=');
  const std::size_t dots = flag.find("..", equals);
  name_ = trimmed(flag.substr(0, equals));
  if (name_.starts_with('{') && name_.ends_with('}')) name_ = name_.substr(1, name_.size() - 2);
  if (dots == std::string::npos || name_.empty())
    throw InputError("--search takes NAME=LOW..HIGH, as batch=1..256, and not " + in_quotes(flag));
  low_ = parse_count(flag.substr(equals + 1, dots - equals - 1), "--search's LOW");
  high_ = parse_count(flag.substr(dots + 2), "--search's HIGH");
  check_range("--search's LOW", low_, 1, gib);
  check_range("--search's HIGH", high_, low_, gib);
  if (program_at(low_).command == program_.command) {
    throw InputError(
        fmt::format("--search needs {0} in the program's command, as in: python train.py --{1} {0}",
                    printable("{" + name_ + "}"), printable(name_)));
  }
}

exec::Program ProgramSearch::program_at(std::int64_t value) const {
  exec::Program program = program_;
  const std::string placeholder = "{" + name_ + "}";
  for (std::string& word : program.command) {
    for (std::size_t at = 0; (at = word.find(placeholder, at)) != std::string::npos;)
      word.replace(at, placeholder.size(), std::to_string(value));
  }
  return program;
}

exec::Outcome ProgramSearch::find() const {
  SearchResult result{.name = name_};
  std::map<std::int64_t, exec::Outcome> outcomes;
  const auto run = [&](const Workload& workload) {
    const std::int64_t value = result.tried.emplace_back(workload.batch);
    const std::string label = fmt::format("{}={}", printable(name_), value);
    notice("trying " + label);
    const auto verdict = deciding_run(outcomes[value] = exec::profile_program(program_at(value)));
    if (!verdict) throw NoVerdict{value};
    const bool fits = verdict->status == Status::ok;
    (fits ? result.value : result.too_large) = value;
    notice(label + (fits ? " fits" : " does not fit"));
    return *verdict;
  };
  // Over all of its processes.
  const auto peak_at = [&](std::int64_t value) {
    if (!outcomes.contains(value)) run({.batch = value});
    std::int64_t bytes = 0;
    for (const Run& one : outcomes[value].profile.runs)
      bytes += one.memory.peak_bytes.value_or(one.memory.peak_reserved_bytes.value_or(0));
    return bytes;
  };
  try {
    find_largest({.limit = high_, .least = low_, .may_level_off = true, .run = run});
    if (result.value == high_ && high_ > low_) {
      const std::int64_t first = start_of_plateau(result.tried, peak_at);
      result.value = first;
      if (first < high_) result.same_peak_at = high_;
    }
  } catch (const NoVerdict& stop) {
    exec::Outcome& outcome = outcomes[stop.value];
    warn(outcome.profile.runs[0], "search_stopped",
         fmt::format("The search stopped at {}={}, which neither fitted nor ran out of memory.{}",
                     name_, stop.value,
                     result.value ? fmt::format(" {} had fitted.", *result.value) : ""));
    if (outcome.exit.succeeded()) outcome.exit.status = 1;
    return outcome;
  }
  exec::Outcome& outcome = outcomes[result.value.value_or(low_)];
  if (!result.value && outcome.exit.succeeded()) outcome.exit.status = 1;
  outcome.profile.search = result;
  return outcome;
}

}  // namespace memprof::cli
