#include "models/questions/rent/ranking.hpp"

#include <cmath>
#include <map>

#include "base/bisect.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

enum class Known : std::uint8_t { nothing, start, replicas };

std::int64_t fewest_replicas(const Candidate& candidate, double amount, Outlook outlook) {
  return std::llround(std::ceil(amount / candidate.at_most(outlook)));
}

}  // namespace

Rank Choice::rank() const {
  const auto price = candidate->price(replicas);
  return {price ? price->cost_per_hour : INFINITY, replicas * candidate->workload().options.gpus()};
}

std::vector<Choice> Ranking::cheapest(double amount, Outlook outlook, std::size_t most,
                                      const Wanted& wanted) const {
  std::map<std::pair<Rank, std::size_t>, std::pair<std::int64_t, Known>> queue;
  const auto offer = [&](std::size_t index, std::int64_t replicas, Known known) {
    queue[{Choice{&candidates[index], replicas}.rank(), index}] = {replicas, known};
  };
  for (std::size_t i = 0; i < candidates.size(); ++i) offer(i, 1, Known::nothing);
  std::vector<Choice> found;
  while (!queue.empty() && found.size() < most) {
    const auto least = queue.extract(queue.begin());
    const std::size_t index = least.key().second;
    const auto [replicas, known] = least.mapped();
    Candidate& candidate = candidates[index];
    if (!wanted({&candidate, replicas}, found)) continue;
    start(candidate);
    if (known == Known::replicas) {
      found.push_back({&candidate, replicas});
    } else if (known == Known::start) {
      if (const auto needed = candidate.replicas_for(amount, outlook))
        offer(index, *needed, Known::replicas);
    } else if (candidate.at_most(outlook) > 0) {
      offer(index, fewest_replicas(candidate, amount, outlook), Known::start);
    }
  }
  return found;
}

std::optional<Choice> Ranking::nearest_below(double amount, Rank best) const {
  std::optional<Choice> nearest;
  double reach = 0;
  for (Candidate& candidate : candidates) {
    if (candidate.at_most(Outlook::likely) == 0) continue;
    const std::int64_t replicas = last_fitting(
        1, fewest_replicas(candidate, amount, Outlook::likely),
        [&](std::int64_t count) { return Choice{&candidate, count}.rank().first < best.first; });
    if (const double served = real(replicas) * candidate.at_most(Outlook::likely); served > reach) {
      reach = served;
      nearest = {&candidate, replicas};
    }
  }
  return nearest;
}

}  // namespace memprof
