// A run's memory over time, in a bounded number of points that keep their extremes.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "recording/hindsight.hpp"

namespace memprof {

/// Each point covers the same number of allocations. When there are too many, pairs are merged.
class Timeline {
 public:
  static constexpr std::size_t most_points = 128;

  struct Point {
    double time_ms = 0;
    Instant peak;
    NameId phase = 0;
    std::optional<Instant> idle;
    std::int64_t idle_step = 0;
    std::int64_t reserved_bytes = 0;
    std::optional<std::int64_t> largest_free_block_bytes;
  };

  /// After each allocation.
  void record(const Ledger& ledger, NameId phase, std::int64_t reserved_bytes);
  /// After an outermost phase. True the first time in each point, when costlier samples are due.
  bool record_idle(const Ledger& ledger);
  /// The allocations until `record` next reads the clock.
  std::int64_t left_in_point() const { return left_in_point_; }
  void record_largest_free_block(std::int64_t bytes);
  /// Adds a block that was live all along.
  void raise(Role role, std::int64_t bytes);

  /// Moves a live block to `role` at every point since its birth.
  void retag(const Ledger::Block& block, Role role);
  /// Takes a live block out of every point since its birth.
  void withdraw(const Ledger::Block& block);
  /// For events that are replayed: the time of those that follow, in place of the clock's.
  void set_time(double ms) { replayed_ms_ = ms; }

  const std::vector<Point>& points() const { return points_; }

 private:
  void begin_point();

  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::optional<double> replayed_ms_;
  std::vector<Point> points_;
  std::int64_t idle_steps_ = 0;
  std::int64_t point_length_ = 1;
  std::int64_t left_in_point_ = 0;
  std::int64_t point_peak_bytes_ = 0;
};

}  // namespace memprof
