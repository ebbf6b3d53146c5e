#include "models/questions/rent/prices.hpp"

#include "profile/runs.hpp"

#include <cmath>
#include <set>

namespace memprof {
namespace {

/// So that equal costs compare as equal.
double rounded(double cost) { return std::round(cost * 1e6) / 1e6; }

}  // namespace

const Prices& listed_prices() {
  static const Prices prices = [] {
    Prices listed = read_prices(
#include "embedded/prices.csv.inc"
        , "the built-in list");
    listed.date = "2026-12-26";
    listed.source = "SkyPilot's public catalogue, on demand (copied on " + listed.date +
                    ", and some months older)";
    return listed;
  }();
  return prices;
}

std::optional<Quote> quote(const Prices& prices, const std::string& gpu, std::int64_t size,
                           std::int64_t groups) {
  if (size > gpus_in_a_machine)
    return quote(prices, gpu, gpus_in_a_machine, groups * machines_for(size));
  // The cheapest machine for each number of groups that one can hold.
  std::map<std::int64_t, Machine> offers;
  for (Machine machine : prices.machines) {
    if (machine.gpu != gpu || machine.gpus.value_or(size) < size) continue;
    if (!machine.gpus) machine.cost_per_hour *= static_cast<double>(size);
    Machine& offer = offers.try_emplace(machine.gpus.value_or(size) / size, machine).first->second;
    if (machine.cost_per_hour < offer.cost_per_hour) offer = machine;
  }
  if (offers.empty()) return std::nullopt;
  // The cheapest choice has only a few that are not of the kind that costs least for a group.
  const auto& [usual, best] = *std::ranges::min_element(offers, {}, [](const auto& offer) {
    return std::pair(offer.second.cost_per_hour / real(offer.first), -offer.first);
  });
  const std::int64_t bulk = std::max<std::int64_t>(0, groups / usual - offers.rbegin()->first);
  groups -= bulk * usual;
  // For each number of groups, its least cost, and what its last machine holds.
  std::vector<std::pair<double, std::int64_t>> least(groups + 1, {INFINITY, 0});
  least[0].first = 0;
  for (std::int64_t count = 1; count <= groups; ++count) {
    for (const auto& [holds, machine] : offers) {
      const double cost =
          rounded(least[std::max<std::int64_t>(0, count - holds)].first + machine.cost_per_hour);
      if (cost < least[count].first || (cost == least[count].first && holds <= count))
        least[count] = {cost, holds};
    }
  }
  Quote found{.cost_per_hour = rounded(least[groups].first + real(bulk) * best.cost_per_hour)};
  if (bulk > 0) found.parts.push_back({best, bulk, usual});
  for (; groups > 0; groups -= least[groups].second) {
    const std::int64_t held = std::min(groups, least[groups].second);
    if (found.parts.empty() || found.parts.back().groups != held)
      found.parts.push_back({offers[least[groups].second], 0, held});
    ++found.parts.back().count;
  }
  return found;
}

std::vector<std::string> Quote::providers() const {
  std::set<std::string> names;
  for (const Part& part : parts) names.insert(part.machine.provider);
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace memprof
