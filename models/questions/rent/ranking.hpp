// Finds the cheapest of many candidates. Each has a bound on its cost, which is made tighter, by
// starting it and then by simulating it, only while it is the least.
#pragma once

#include <deque>

#include "models/questions/rent/candidate.hpp"

namespace memprof {

/// Orders set-ups: by cost, where one without a price comes last; and then by their cards in all.
using Rank = std::pair<double, std::int64_t>;

struct Choice {
  Candidate* candidate = nullptr;
  std::int64_t replicas = 0;

  Rank rank() const;
};

struct Ranking {
  /// Of those that rank alike, the earlier wins.
  std::deque<Candidate>& candidates;
  /// Starts one. A search can go on without it.
  std::function<void(Candidate&)> start;

  /// In order, those that serve `amount` and are `wanted` beside the earlier
  /// ones. What is not wanted at a bound must not be wanted at a higher cost.
  using Wanted = std::function<bool(const Choice&, std::span<const Choice> earlier)>;
  std::vector<Choice> cheapest(double amount, Outlook outlook, std::size_t most,
                               const Wanted& wanted) const;

  /// Of those that rank before `best`, the one whose bound is nearest to `amount`.
  std::optional<Choice> nearest_below(double amount, Rank best) const;
};

}  // namespace memprof
