#include "analysis/estimates/step.hpp"

#include "analysis/advice.hpp"
#include "analysis/estimates/pace.hpp"
#include "profile/finalise.hpp"
#include "profile/runs.hpp"

// NOLINTBEGIN(bugprone-narrowing-conversions): a double holds any count of bytes exactly.
namespace memprof {
namespace {

/// The share of a card that an estimate must leave for fragmentation and for its own error.
constexpr double estimate_margin = 0.05;

using Changes = std::vector<const EstimatedChange*>;

/// For all of the changes together, which leave `after`.
Recommendation recommend(const Run& run, const Changes& changes, const EstimatedStep& before,
                         const EstimatedStep& after) {
  Recommendation advice{.baseline_run = run.id, .step_ratio = step_ratio(run, before, after)};
  if (is_whole(run)) advice.saves.allocated_bytes = before.peak() - after.peak();
  if (is_whole(run) && after.offloaded_bytes > 0)
    advice.host_bytes = std::llround(after.offloaded_bytes * after.facts.ranks);
  const auto append = [](std::string& list, const char* between, const std::string& text) {
    list += (list.empty() ? "" : between) + text;
  };
  for (const EstimatedChange* change : changes) {
    append(advice.action, " + ", change->action);
    advice.lossy = advice.lossy || change->lossy;
    if (!change->library.empty()) {
      append(advice.settings[change->library], "; ", change->setting);
    } else if (before.facts.trainer != "none") {
      append(advice.settings["trainer"], "; ", change->setting);
    } else if (!change->own_loop.empty()) {
      append(advice.settings["pytorch"], "; ", change->own_loop);
    }
  }
  return advice;
}

/// The fewest changes that save `bytes`, with the mildest of the harmful ones that is needed.
std::optional<Recommendation> combine(const Run& run, const EstimatedStep& before,
                                      const std::vector<EstimatedChange>& changes,
                                      std::int64_t bytes) {
  std::optional<std::tuple<std::ptrdiff_t, std::size_t, double, std::int64_t>> best;
  std::optional<Recommendation> chosen;
  for (unsigned set = 1; set < 1U << changes.size(); ++set) {
    EstimatedStep step = before;
    Changes made;
    std::ptrdiff_t harm = 0;
    for (std::ptrdiff_t i = 0; i < std::ssize(changes); ++i) {
      if ((set >> i & 1) == 0 || changes[i].takes_more_cards || !changes[i].apply(step)) continue;
      made.push_back(&changes[i]);
      if (changes[i].lossy || changes[i].is_slow) harm = std::max(harm, std::ssize(changes) - i);
    }
    const std::tuple rank(harm, made.size(), step.offloaded_bytes, step.peak());
    if (made.empty() || before.peak() - step.peak() < bytes || (best && rank >= best)) continue;
    best = rank;
    chosen = recommend(run, made, before, step);
    chosen->goal = Goal::fit;
  }
  return chosen;
}

}  // namespace

std::int64_t bytes_to_save(const Run& run) {
  if (!is_rerun(run)) return 0;
  return std::llround(estimate_margin * run.device.capacity_bytes.value_or(0)) -
         run.memory.headroom_bytes.value_or(0);
}

std::vector<Recommendation> weigh(const Run& run, const EstimatedStep& before,
                                  const std::vector<EstimatedChange>& changes) {
  std::vector<Recommendation> advice;
  for (const EstimatedChange& change : changes) {
    if (EstimatedStep after = before; change.apply(after))
      advice.push_back(recommend(run, {&change}, before, after));
  }
  if (is_whole(run)) rank(advice, run);
  const auto is_slow = [&](const Recommendation& one) {
    return std::ranges::find(changes, one.action, &EstimatedChange::action)->is_slow;
  };
  std::ranges::stable_partition(
      advice, [&](const Recommendation& one) { return !one.lossy && !is_slow(one); });
  const std::int64_t to_save = bytes_to_save(run);
  if (const auto together = to_save > 0 ? combine(run, before, changes, to_save) : std::nullopt)
    advice.insert(advice.begin(), *together);
  return advice;
}

}  // namespace memprof
// NOLINTEND(bugprone-narrowing-conversions)
