// One engine, card, dtype and layout, with any number of replicas.
#pragma once

#include "models/questions/rent/capacity.hpp"

namespace memprof {

/// With the figures as predicted, or at the bad end of their error.
enum class Outlook : std::uint8_t { likely, cautious };

class Candidate {
 public:
  /// All but the workload must outlive it. Nothing is worked out until `start`.
  Candidate(const RentalRequest& asked, const Demand& demand, const LoadedModel& model,
            const Gpu& gpu, Workload workload);

  const Gpu& gpu() const { return gpu_; }
  const Workload& workload() const { return rental_.workload; }
  std::optional<Quote> price(std::int64_t replicas) const;

  /// Sizes its pool. Throws InputError where the engine cannot take the model so.
  void start();
  bool has_started() const { return has_started_; }
  /// The most load of one server, from what is known so far. 0 if it does not start.
  double at_most(Outlook outlook) const;
  /// The fewest for that much load. Unset if no number serves it.
  std::optional<std::int64_t> replicas_for(double amount, Outlook outlook);
  /// For one that serves no load: how near it comes. One that starts comes nearer.
  std::pair<double, std::int64_t> nearness() const;

  Rental rental(double amount, std::int64_t replicas) const;
  Headroom headroom(double amount, std::int64_t replicas);

 private:
  Outcome size() const;
  /// Of one engine.
  double share_of(double amount, std::int64_t replicas) const;

  const RentalRequest& asked_;
  const Demand& demand_;
  const LoadedModel& model_;
  const Gpu& gpu_;
  /// What does not depend on the replicas.
  Rental rental_;
  bool has_started_ = false;
  bool has_nodes_ = false;
  /// So many times wider than usual is the range of its times.
  double spread_ = 1;
  /// A server's data-parallel replicas, where they do not keep in step.
  std::int64_t engines_ = 1;
  /// By outlook. Empty if it does not start.
  std::vector<Capacity> capacities_;
};

}  // namespace memprof
