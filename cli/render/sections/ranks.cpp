#include "cli/render/sections/ranks.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/timing/step_time.hpp"
#include "cli/render/parts.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

auto badness(const Run& run) {
  const Memory& m = run.memory;
  return std::tuple(
      verdict_of(run) == Verdict::does_not_fit, run.status == Status::out_of_memory,
      run.status == Status::failed, verdict_of(run) == Verdict::too_close,
      needed_bytes(m).value_or(m.footprint_bytes.value_or(0)) + m.other_processes_bytes.value_or(0),
      m.peak_bytes);
}

/// Of the same work on each card, where that has a time, and else of an hour.
double cost_of(const Run& run) {
  if (!run.rent) return INFINITY;
  const auto work = training_work(run);
  return run.rent->cost_per_hour * (work ? work->hours : 1);
}

}  // namespace

const Run& worst_run(const Profile& profile) {
  return *std::ranges::max_element(profile.runs, {}, badness);
}

std::vector<Profile> cheapest_cards_first(const Profile& profile) {
  std::vector<Profile> cards;
  const auto card_of = [](const Profile& one) { return one.runs[0].device.gpu; };
  if (profile.producer != Producer::exec || std::ranges::all_of(profile.runs, [&](const Run& run) {
        return run.device.gpu == card_of(profile);
      }))
    return {profile};
  Profile shared = profile;
  shared.runs.clear();
  for (const Run& run : profile.runs) {
    const auto found = std::ranges::find(cards, run.device.gpu, card_of);
    (found != cards.end() ? *found : cards.emplace_back(shared)).runs.push_back(run);
  }
  std::ranges::stable_sort(cards, {}, [](const Profile& card) {
    const Run& run = worst_run(card);
    const bool lacks_time = run.training && !(run.step && run.step->time);
    return std::tuple(run.status != Status::ok, verdict_of(run) != Verdict::fits, !run.rent,
                      lacks_time, cost_of(run));
  });
  return cards;
}

std::vector<View> worst_and_unlike(const std::vector<View>& views) {
  std::set<std::string> seen;
  const auto has_news = [&](const View& view) {
    const std::size_t before = seen.size();
    for (const Finding& finding : view.first.findings) seen.insert(finding.code);
    return seen.size() > before;
  };
  std::vector<View> shown = {
      *std::ranges::max_element(views, {}, [](const View& view) { return badness(view.first); })};
  has_news(shown[0]);
  std::ranges::copy_if(views, std::back_inserter(shown), has_news);
  return shown;
}

Section ranks_section(const View& view) {
  Table table{.columns = {{.title = "The verdict is the worst run's", .align = Align::left},
                          {.title = "tensors"},
                          {.title = "nvidia-smi"},
                          {.title = "spare"}}};
  const auto size = [&](std::optional<std::int64_t> bytes) {
    return Cell{.text = bytes ? view.size(*bytes) : "-"};
  };
  for (const Run& run : view.profile.runs) {
    const Memory& m = run.memory;
    const Cell failure{.text = run.status == Status::failed ? "failed" : "no fit",
                       .tone = Tone::bad};
    table.rows.push_back({{.text = "  " + run.label},
                          size(m.peak_bytes),
                          size(m.footprint_bytes),
                          run.status == Status::ok ? size(m.headroom_bytes) : failure});
  }
  return {table};
}

}  // namespace memprof::render
