// The servers that serve a load, by cost: `memprof plan`.
#pragma once

#include "models/questions/rent/prices.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/traffic/load.hpp"
#include "models/traffic/trace.hpp"

namespace memprof {

struct TokenRange {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// What is said of the traffic. docs/plan.md has the defaults.
struct TrafficRequest {
  std::optional<std::int64_t> users;
  std::optional<double> think_ms;
  std::optional<double> requests_per_s;
  std::int64_t shared_prefix = 0;
  std::optional<TokenRange> prompt_tokens;
  std::optional<TokenRange> new_tokens;
  std::optional<traffic::Trace> trace;

  std::optional<double> percentile;
  std::optional<double> first_token_ms;
  std::optional<double> token_ms;
};

struct RentalRequest {
  /// With one context or none. With no GPUs, every card that has a price.
  Request request;
  TrafficRequest traffic;
  /// The share of a draft's guesses that is accepted.
  std::optional<double> acceptance;
  /// Tensor-parallel degrees. With none, those that divide the model.
  std::vector<std::int64_t> degrees;
  /// What is tried besides the request's own: every engine with a pool; FP8 for unquantised
  /// weights; FP8 for the cache; and pipelines, replicas of attention and whole experts.
  bool tries_runtimes = false;
  bool tries_fp8 = false;
  bool tries_fp8_cache = false;
  bool tries_layouts = false;

  Prices prices = listed_prices();
};

/// So many machines that are started alike.
struct RentedMachines {
  std::int64_t count = 0;
  std::int64_t gpus = 0;
  std::string provider;
  /// One for each of its servers.
  std::vector<std::string> commands;
};

/// Like servers, which share the load evenly.
struct Rental {
  std::string gpu;
  /// Its dtype, runtime, layout and context.
  Workload workload;
  std::int64_t replicas = 1;
  /// The users that each server gets, and the requests that its pool could hold.
  std::int64_t users_each = 0;
  std::int64_t room_each = 0;
  /// On each card.
  std::int64_t weights_bytes = 0;
  std::int64_t kv_pool_bytes = 0;
  std::int64_t capacity_bytes = 0;
  /// Unset if it does not start. The second are at the bad end of our error.
  std::optional<traffic::Latencies> latencies;
  traffic::Latencies cautious;
  double token_low_ms = 0;
  double tokens_per_s = 0;
  /// Unset for a card that has no price.
  std::optional<Quote> cost;
  std::string command;
  std::vector<RentedMachines> machines;
  /// Whether its times come from another card's curves.
  bool borrows_curves = false;
  /// What the cards of a server talk over. Empty for one card.
  std::string link;
  /// What is uncertain about it, if anything.
  std::string caveat;
  /// Why it does not serve. Empty if it does.
  std::string failure;
  /// Why it would not at the bad end of our error. Empty if it is safe.
  std::string risk;

  std::int64_t gpus() const { return workload.options.gpus(); }
  std::optional<double> cost_per_million_tokens() const;
};

/// How the answer's servers take other loads. Each amount is in all, as traffic::Load's.
struct Headroom {
  /// The most that they serve safely, and what goes wrong past that.
  double amount = 0;
  std::string limit;
  std::vector<std::pair<double, traffic::Latencies>> by_load;
};

struct Rentals {
  std::string model;
  traffic::Load load;
  traffic::Targets targets;
  /// Its context and options.
  Workload workload;
  Prices prices;
  std::vector<std::string> notes;
  /// Those that serve safely, cheapest first, each with its fewest replicas.
  std::vector<Rental> results;
  /// The cheapest that only just serves, if it costs less than those.
  std::optional<Rental> alternative;
  /// Of those that cost less still, or of all if none serves: the one that comes closest.
  std::optional<Rental> nearest_failure;
  /// Of the first result; and the first for twice the load.
  Headroom headroom;
  std::optional<Rental> doubled;
  /// As ModelInfo's.
  std::optional<std::string> stored_as;
};

/// The one that `plan` tries first.
const RuntimeModule& rented_runtime();

/// Throws InputError.
Rentals find_rentals(
    const RentalRequest& request,
    const std::function<void(const Progress&)>& on_progress = [](const Progress&) {});

}  // namespace memprof
