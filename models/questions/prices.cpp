#include "models/questions/prices.hpp"

#include "profile/runs.hpp"

#include <cmath>
#include <set>

namespace memprof {

const Prices& listed_prices() {
  static const Prices prices = [] {
    Prices listed = read_prices(
#include "embedded/prices.csv.inc"
        , "the built-in list");
    listed.source =
        "SkyPilot's public catalogue, on demand (copied on 2026-12-26, and some months older)";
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
  // For each number of groups, its least cost, and what its last machine holds.
  std::vector<std::pair<double, std::int64_t>> least(groups + 1, {INFINITY, 0});
  least[0].first = 0;
  for (std::int64_t count = 1; count <= groups; ++count) {
    for (const auto& [holds, machine] : offers) {
      const double rest = least[std::max<std::int64_t>(0, count - holds)].first;
      least[count] = std::min(least[count], {rest + machine.cost_per_hour, holds});
    }
  }
  std::set<std::string> providers;
  for (std::int64_t left = groups; left > 0; left -= least[left].second)
    providers.insert(offers[least[left].second].provider);
  providers.erase("");
  return Quote{.cost_per_hour = std::round(least[groups].first * 1e6) / 1e6,
               .providers = {providers.begin(), providers.end()}};
}

}  // namespace memprof
