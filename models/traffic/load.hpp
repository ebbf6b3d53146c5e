// The requests that a service gets, and the latencies that one server gives them.
#pragma once

#include <optional>

#include "models/traffic/simulation.hpp"

namespace memprof::traffic {

/// The lengths that stand for all requests, and the fewest requests that are timed.
inline constexpr std::int64_t sample_size = 1024;

/// Each length lies anywhere between its bounds, whatever the other is.
std::vector<Lengths> sample_between(Lengths least, Lengths most);
/// With the spread of each length, and of the replies to short prompts and to long ones.
std::vector<Lengths> sample_of(std::vector<Lengths> requests);

struct Load {
  /// Each sends a request, reads the whole reply, and pauses for `think_ms` on average. Where there
  /// are none, requests come at random, at `requests_per_s`.
  std::int64_t users = 0;
  double think_ms = 0;
  double requests_per_s = 0;
  std::int64_t shared_prefix = 0;
  std::vector<Lengths> sample;

  /// Its users, or else its requests a second.
  double amount() const { return users > 0 ? static_cast<double>(users) : requests_per_s; }
  Load with_amount(double amount) const;
  double mean(std::int64_t Lengths::* length) const;
};

/// `percentile` percent of requests must meet each.
struct Targets {
  double percentile = 0;
  double first_token_ms = 0;
  /// For a request's mean time from one token to the next.
  std::optional<double> token_ms;
};

struct Latencies {
  /// At the targets' percentile.
  double first_token_ms = 0;
  double token_ms = 0;
  double requests_per_s = 0;
  /// The share of requests that lose their cache and compute it again.
  double preempted_share = 0;
  /// Whether requests come faster than they end, so that no figure is steady.
  bool is_overloaded = false;
  /// Whether that is for its API server.
  bool swamps_front_end = false;
  /// What kept requests waiting longest.
  Obstacle obstacle = Obstacle::none;

  bool meet(const Targets& targets) const {
    return !is_overloaded && first_token_ms <= targets.first_token_ms &&
           token_ms <= targets.token_ms.value_or(token_ms);
  }
};

/// Simulates the load until the server has settled, and then times it. The seed is fixed. Users
/// join over `ramp_ms`, which should be about one reply's time. With `gives_up` it ends once a
/// target is sure to be missed, and its figures then say only that.
Latencies latencies_of(const Server& server, const Load& load, const Targets& targets,
                       double ramp_ms, bool gives_up = false);

}  // namespace memprof::traffic
