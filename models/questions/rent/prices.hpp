// What it costs to rent cards. docs/plan.md has the source of prices.csv.
#pragma once

#include <optional>

#include "base/units.hpp"
#include "hardware/catalogue.hpp"

namespace memprof {

struct Machine {
  /// A card's key.
  std::string gpu;
  /// Unset where each card has the price, and any number can share a machine.
  std::optional<std::int64_t> gpus;
  double cost_per_hour = 0;
  std::string provider;
};

struct Prices {
  /// For people.
  std::string source;
  /// The day on which they were copied. Empty for the user's own.
  std::string date;
  /// Empty where the list does not say.
  std::string currency;
  std::vector<Machine> machines;
  /// What was left out.
  std::vector<std::string> notes;
};

inline constexpr std::int64_t largest_price_list = 16 * mib;

const Prices& listed_prices();

/// From a CSV with a card and an hour's price in each row. `own_cards` are known besides the
/// catalogue's. Throws InputError.
Prices read_prices(std::string_view text, const std::string& source,
                   const std::vector<Gpu>& own_cards = {});

struct Quote {
  /// `count` machines that each hold so many groups.
  struct Part {
    Machine machine;
    std::int64_t count = 0;
    std::int64_t groups = 0;
  };

  double cost_per_hour = 0;
  std::vector<Part> parts;

  std::vector<std::string> providers() const;
};

/// The cheapest machines for `groups` of `size` cards, where a group needs one machine, or
/// else several of the usual size. Unset if none is that large.
std::optional<Quote> quote(const Prices& prices, const std::string& gpu, std::int64_t size,
                           std::int64_t groups);

}  // namespace memprof
