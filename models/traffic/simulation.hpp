// One server, step by step, under the requests that it is sent.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <span>

#include "models/traffic/scheduler.hpp"

namespace memprof::traffic {

struct Server {
  /// Of each lane.
  Policy policy;
  /// Batches that keep in step with one another, each with its own requests and part of the pool:
  /// those of replicas that share experts, and those that fill a pipeline.
  std::int64_t lanes = 1;
  /// Of a step, from each lane's batch.
  std::function<double(std::span<const Batch>)> step_ms;
  /// Until the scheduler has a request, and for each token of its prompt.
  double request_ms = 0;
  double prompt_token_ms = 0;
  /// What its API server can take. That is not simulated, and only bounds its load.
  double most_requests_per_s = INFINITY;
};

class Simulation {
 public:
  /// `server` must outlive it.
  Simulation(const Server& server, std::int64_t shared_prefix);

  /// No earlier than now.
  void send(double at_ms, Lengths lengths);
  double now_ms() const { return now_ms_; }
  /// The requests that have reached a scheduler and not ended.
  std::int64_t present() const { return present_; }

  /// Schedules a step, and ends the one before. Returns the requests that ended with it.
  std::span<const Sequence* const> advance();
  /// What each lane has scheduled, and how many such steps in a row.
  std::span<const Batch> batches() const { return running_; }
  std::int64_t steps() const { return steps_; }
  bool is_idle() const { return present_ == 0 && sent_.empty(); }

 private:
  double next_arrival_ms() const;
  void deal_arrivals();
  void end_step();
  void skip_quiet_steps(double step_ms);

  const Server& server_;
  std::vector<Scheduler> lanes_;
  std::deque<Sequence> sequences_;
  /// By when the scheduler gets them.
  std::multimap<double, Sequence*> sent_;
  std::vector<Batch> running_;
  std::vector<Batch> next_;
  std::vector<const Sequence*> ended_;
  std::int64_t present_ = 0;
  std::int64_t steps_ = 0;
  /// When the step that runs began, and when it will end.
  double now_ms_ = 0;
  double end_ms_ = 0;
};

}  // namespace memprof::traffic
