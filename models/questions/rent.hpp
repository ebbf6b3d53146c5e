// The servers that serve a number of users, by cost: `memprof plan`.
#pragma once

#include "models/questions/prices.hpp"
#include "models/runtimes/runtime.hpp"

namespace memprof {

struct RentalRequest {
  /// With one context. With no GPUs, every card that has a price.
  Request request;
  std::int64_t users = 1;
  /// Of each request. Unset is an eighth of the context.
  std::optional<std::int64_t> new_tokens;
  /// The most that a token may take.
  std::optional<double> token_ms;
  /// Tensor-parallel degrees. With none: 1, 2, 4 and 8, as far as they divide the model.
  std::vector<std::int64_t> degrees;
  /// Whether an unquantised model is tried in FP8 too.
  bool tries_fp8 = false;

  Prices prices = listed_prices();
};

/// Like servers, each on `gpus()` cards, which share the users evenly.
struct Rental {
  std::string gpu;
  Dtype dtype = Dtype::bf16;
  std::int64_t tp = 1;
  std::int64_t replicas = 1;
  std::int64_t pp = 1;
  std::int64_t dp = 1;
  bool ep = false;
  /// What each server is started for, and what its pool could hold.
  std::int64_t users_each = 0;
  std::int64_t room_each = 0;
  /// On each card.
  std::int64_t weights_bytes = 0;
  std::int64_t kv_pool_bytes = 0;
  std::int64_t capacity_bytes = 0;
  /// With the other users' prompts counted.
  Timing token;
  /// One prompt's, on an idle server.
  double first_token_ms = 0;
  double tokens_per_s = 0;
  /// Unset for a card that has no price.
  std::optional<Quote> cost;
  std::string command;
  /// Whether a target is met only within the error of our figures.
  bool close_in_time = false;
  bool close_in_memory = false;
  /// Whether its times come from another card's curves.
  bool borrows_curves = false;
  /// What the cards of a server talk over. Empty for one card.
  std::string link;
  /// What is uncertain about its pool, if anything.
  std::string caveat;
  /// Why it does not serve. Empty if it does.
  std::string failure;
  /// What it has over what is asked for, in memory or in speed. 0 if it does not start.
  double reach = 0;

  bool is_close() const { return close_in_time || close_in_memory; }
  std::int64_t gpus() const { return tp * pp * dp; }
  std::optional<double> cost_per_million_tokens() const;
};

struct Rentals {
  std::string model;
  std::int64_t users = 0;
  /// Its context, new tokens and options.
  Workload workload;
  std::optional<double> token_ms;
  std::string price_source;
  std::string currency;
  std::vector<std::string> notes;
  /// Cheapest first: each card, dtype and degree with its fewest replicas.
  std::vector<Rental> results;
  /// Where the first is close: the cheapest that is not, with any number of replicas.
  std::optional<Rental> with_margin;
  /// Of those that cost less than the first, or of all if none serves: the one that comes closest.
  std::optional<Rental> nearest_failure;
  /// As ModelInfo's.
  std::optional<std::string> stored_as;
};

/// The one that `plan` takes by default.
const RuntimeModule& rented_runtime();

/// Throws InputError.
Rentals find_rentals(const RentalRequest& request);

}  // namespace memprof
