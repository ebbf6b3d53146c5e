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
  constexpr std::chrono::seconds patience(5);
  try {
    Process git({"git", "log", "-1", "--no-show-signature", "--format=%H %ct"});
    const std::vector<std::string> words = split_at(git.read_line(patience).value_or(""), ' ');
    if (words.size() != 2) return source_from_variables();
    return {.commit = words[0], .date = in_utc(std::strtoll(words[1].c_str(), nullptr, 10))};
  } catch (const RunError&) {
    return source_from_variables();
  }
}

}  // namespace memprof
