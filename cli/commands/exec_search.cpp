#include "cli/commands/exec_search.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/console/output.hpp"
#include "memprof/error.hpp"
#include "models/job/search.hpp"
#include "profile/findings.hpp"

namespace memprof::cli {
namespace {

/// Ends a search at a run that says nothing about memory.
struct NoVerdict {
  std::int64_t value;
};

/// The fullest card's run. A program that caught the error has fitted only something smaller.
std::optional<Run> verdict_of(const exec::Outcome& outcome) {
  const std::vector<Run>& runs = outcome.profile.runs;
  if (exec::was_interrupted()) return std::nullopt;
  const auto short_of_memory =
      std::ranges::find_if(runs, [](const Run& run) { return !!run.out_of_memory; });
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
    const auto verdict = verdict_of(outcomes[value] = exec::profile_program(program_at(value)));
    if (!verdict) throw NoVerdict{value};
    const bool fits = verdict->status == Status::ok;
    (fits ? result.value : result.too_large) = value;
    notice(label + (fits ? " fits" : " does not fit"));
    return *verdict;
  };
  try {
    find_largest({.limit = high_, .least = low_, .run = run});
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
  const auto peaks = [](const exec::Outcome& of) { return of.profile.runs[0].memory.peak_bytes; };
  if (result.value > low_ && peaks(outcome) && peaks(outcome) == peaks(outcomes[low_]) &&
      !result.too_large) {
    warn(outcome.profile.runs[0], "search_flat",
         fmt::format(
             "The peak is the same for {0}={1} and {0}={2}. Does the program use that value, "
             "and have enough data for it?",
             name_, low_, result.value.value_or(0)));
  }
  if (!result.value && outcome.exit.succeeded()) outcome.exit.status = 1;
  outcome.profile.search = result;
  return outcome;
}

}  // namespace memprof::cli
