// The most load that one engine serves.
//
// That is bisected on a fixed grid, and a trial does not depend on the load in all. So a looser
// target or less load never needs more engines, however noisy the simulation is.
#pragma once

#include "models/questions/rent/demand.hpp"

namespace memprof {

class Capacity {
 public:
  /// `demand` must outlive it. Its load's amount is not read.
  Capacity(traffic::Server server, const Demand& demand, std::string sequences_flag);

  /// The requests of the usual length that its pool holds.
  std::int64_t room() const { return room_; }
  /// By arithmetic alone, and from the trials so far: it serves no more than this.
  double at_most() const;
  /// The fewest engines that serve `amount` between them. Unset if no number does.
  std::optional<std::int64_t> engines_for(double amount);
  /// The most that it serves, and the next larger load of the grid.
  std::pair<double, double> limits();

  /// Unset if its pool cannot hold the longest request.
  std::optional<traffic::Latencies> latencies(double amount, bool gives_up = false) const;
  /// Why those of `amount` do not meet the targets. Empty if they do.
  std::string failure(double amount, const std::optional<traffic::Latencies>& found) const;
  /// What keeps it from serving `amount`.
  std::string limit_at(double amount) const;
  /// The share of its speed that one request alone would need: at most 1 if it can meet them.
  double idle_need() const;

 private:
  double amount_at(std::int64_t index) const;
  /// Of one request on an idle server.
  traffic::Latencies idle() const;
  /// Whether users who never pause are more than it runs at once.
  bool overflows(double amount) const;
  /// Of a step in which each lane has so many decodes, and so many tokens of prompts.
  double step_ms(double decodes, double prompt_tokens) const;
  /// The least that steps can take on average, with the prompts of `senders` in each lane.
  double mean_step_ms(double decodes, double senders) const;
  double arithmetic_limit() const;
  /// Halves what is not known.
  void narrow();

  traffic::Server server_;
  const Demand& demand_;
  std::string sequences_flag_;
  /// Of a mean request: the prompt's tokens that are not cached, and its steps of decode.
  double own_prompt_tokens_;
  double steps_;
  std::int64_t room_;
  double limit_;
  /// Points of the grid: one that it serves, or -1; and one that it does not.
  std::int64_t served_ = -1;
  std::int64_t missed_;
};

}  // namespace memprof
