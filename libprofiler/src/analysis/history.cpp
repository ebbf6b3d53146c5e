#include "analysis/history.hpp"

#include <map>

#include "analysis/pairing.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

void find_moves(RunHistory& history, double least_move) {
  const std::vector<RunHistory::Point>& points = history.points;
  const auto add_if_moved = [&](std::size_t from, std::size_t to) {
    const std::int64_t change = points[to].bytes - points[from].bytes;
    if (static_cast<double>(std::abs(change)) <=
        least_move * static_cast<double>(points[from].bytes))
      return false;
    history.moves.push_back(
        {from, to, changed_lines(*points[from].run, *points[to].run, change > 0 ? 1 : -1)});
    return true;
  };
  const auto add_creep = [&](std::size_t from, std::size_t to) {
    while (from < to && points[from + 1].bytes == points[from].bytes) ++from;
    while (from < to && points[to - 1].bytes == points[to].bytes) --to;
    add_if_moved(from, to);
  };
  std::size_t last_step = 0;
  for (std::size_t to = 1; to < points.size(); ++to) {
    if (!add_if_moved(to - 1, to)) continue;
    add_creep(last_step, to - 1);
    last_step = to;
  }
  add_creep(last_step, points.size() - 1);
  std::ranges::sort(history.moves, {}, &RunHistory::Move::from);
}

}  // namespace

std::vector<RunHistory> find_history(std::span<const Profile* const> profiles, double least_move) {
  std::vector<RunHistory> histories;
  std::map<std::string, std::size_t> places;
  for (std::size_t i = 0; i < profiles.size(); ++i) {
    for (const Run& run : profiles[i]->runs) {
      if (!is_whole(run) || !run.memory.peak_bytes) continue;
      const auto [place, is_new] =
          places.try_emplace(pairing_key(*profiles[i], run, true) + run.id, histories.size());
      if (is_new) histories.emplace_back();
      const std::int64_t peak =
          run.memory.threads ? run.memory.threads->in_turns_bytes : *run.memory.peak_bytes;
      histories[place->second].points.push_back({i, &run, peak - pool_bytes(run).value_or(0)});
    }
  }
  for (RunHistory& history : histories) find_moves(history, least_move);
  return histories;
}

}  // namespace memprof
