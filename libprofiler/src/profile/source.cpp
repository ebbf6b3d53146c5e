#include "profile/source.hpp"

#include <fmt/chrono.h>

#include <cstdlib>
#include <ctime>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

std::string in_utc(std::time_t time) { return fmt::format("{:%FT%TZ}", fmt::gmtime(time)); }

/// Empty where there is no Git, or no repository.
std::string first_line_of(const std::vector<std::string>& command) {
  constexpr std::chrono::seconds patience(5);
  try {
    return Process(command).read_line(patience).value_or("");
  } catch (const RunError&) {
    return "";
  }
}

}  // namespace

Source source_from_variables() {
  Source source{.date = in_utc(std::time(nullptr))};
  for (const char* name : {"CI_COMMIT_SHA", "GITHUB_SHA"}) {
    if (const char* commit = std::getenv(name); commit != nullptr && *commit != 0)
      source.commit = commit;
  }
  return source;
}

Source source_from_git() {
  const std::vector<std::string> words = split_at(
      first_line_of({"git", "log", "-1", "--no-show-signature", "--format=%ct %H %P"}), ' ');
  if (words.size() < 2) return source_from_variables();
  return {.commit = words[1],
          .date = in_utc(std::strtoll(words[0].c_str(), nullptr, 10)),
          .parent = words.size() > 2 && !words[2].empty() ? std::optional(words[2]) : std::nullopt,
          .modified = !first_line_of({"git", "--no-optional-locks", "status", "--porcelain",
                                      "--untracked-files=no"})
                           .empty()};
}

}  // namespace memprof
