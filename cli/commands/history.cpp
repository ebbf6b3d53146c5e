// memprof history
#include "cli/render/history.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/commands/commands.hpp"
#include "cli/request/input.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {

namespace {

/// By date, and after a rebase, which gives many commits one date, by descent.
void put_in_order(std::vector<render::NamedProfile>& named) {
  std::map<std::string, std::string> parents;
  for (const render::NamedProfile& one : named) {
    const auto& source = one.profile.source;
    if (!source) return;
    if (source->commit && source->parent) parents[*source->commit] = *source->parent;
  }
  std::map<std::string, std::size_t> depths;
  for (const auto& [commit, parent] : parents) {
    std::size_t& depth = depths[commit];
    for (auto at = parents.find(commit); at != parents.end() && depth < parents.size();
         at = parents.find(at->second))
      ++depth;
  }
  std::ranges::stable_sort(named, {}, [&](const render::NamedProfile& one) {
    const Source source = one.profile.source.value_or(Source{});
    return std::tuple(source.date, depths[source.commit.value_or("")], source.modified);
  });
}

}  // namespace

int history_command(const HistoryFlags& flags) {
  const Format format =
      flags.output.format({Format::text, Format::markdown, Format::html, Format::json});
  const double least_move = parse_percent(flags.least_move.value_or("2%"), "--min-change");
  if (flags.files.size() < 2) throw InputError("a history takes two profiles or more");
  std::vector<render::NamedProfile> named;
  named.reserve(flags.files.size());
  for (const std::string& file : flags.files)
    named.push_back({.name = file, .profile = std::get<Profile>(load_input(file))});
  put_in_order(named);

  std::vector<const Profile*> profiles;
  profiles.reserve(named.size());
  for (const render::NamedProfile& one : named) profiles.push_back(&one.profile);
  const std::vector<RunHistory> histories = find_history(profiles, least_move);
  if (std::ranges::none_of(histories, [](const RunHistory& one) { return one.points.size() > 1; }))
    throw InputError(
        "no two of these profiles have a finished run with the same workload or label, on the same "
        "device");
  if (format == Format::json) {
    print(render::history_as_json(named, histories));
  } else {
    print(render::history_report(named, histories, flags.output.units()), format);
  }
  return 0;
}

}  // namespace memprof::cli
