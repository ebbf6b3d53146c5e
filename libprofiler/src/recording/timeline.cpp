#include "recording/timeline.hpp"

#include <algorithm>

namespace memprof {
namespace {

void lower_idle(Timeline::Point& point, const std::optional<Instant>& idle, std::int64_t step) {
  if (!idle || (point.idle && idle->split.total() >= point.idle->split.total())) return;
  point.idle = idle;
  point.idle_step = step;
}

Timeline::Point merged(Timeline::Point first, const Timeline::Point& second) {
  if (second.peak.split.total() > first.peak.split.total()) {
    first.peak = second.peak;
    first.phase = second.phase;
  }
  lower_idle(first, second.idle, second.idle_step);
  first.reserved_bytes = std::max(first.reserved_bytes, second.reserved_bytes);
  if (const auto bytes = second.largest_free_block_bytes) {
    first.largest_free_block_bytes =
        std::min(*bytes, first.largest_free_block_bytes.value_or(*bytes));
  }
  return first;
}

}  // namespace

void Timeline::begin_point() {
  if (points_.size() == most_points) {
    for (std::size_t i = 0; i < most_points / 2; ++i) {
      points_[i] = merged(points_[2 * i], points_[2 * i + 1]);
    }
    points_.resize(most_points / 2);
    point_length_ *= 2;
  }
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - started_;
  points_.push_back({.time_ms = replayed_ms_.value_or(elapsed.count())});
  left_in_point_ = point_length_;
  point_peak_bytes_ = -1;
}

void Timeline::record(const Ledger& ledger, NameId phase, std::int64_t reserved_bytes) {
  if (left_in_point_ == 0) begin_point();
  --left_in_point_;
  Point& point = points_.back();
  point.reserved_bytes = std::max(point.reserved_bytes, reserved_bytes);
  if (ledger.total_bytes() <= point_peak_bytes_) return;
  point_peak_bytes_ = ledger.total_bytes();
  point.peak = Instant::of(ledger);
  point.phase = phase;
}

bool Timeline::record_idle(const Ledger& ledger) {
  if (points_.empty()) return false;
  const bool first = !points_.back().idle;
  lower_idle(points_.back(), Instant::of(ledger), ++idle_steps_);
  return first;
}

void Timeline::record_largest_free_block(std::int64_t bytes) {
  if (!points_.empty()) points_.back().largest_free_block_bytes = bytes;
}

void Timeline::retag(const Ledger::Block& block, Role role) {
  for (Point& point : points_) {
    point.peak.retag(block, role);
    if (point.idle) point.idle->retag(block, role);
  }
}

void Timeline::withdraw(const Ledger::Block& block) {
  for (Point& point : points_) {
    point.peak.withdraw(block);
    if (point.idle) point.idle->withdraw(block);
  }
  if (!points_.empty()) point_peak_bytes_ = points_.back().peak.split.total();
}

void Timeline::raise(Role role, std::int64_t bytes) {
  point_peak_bytes_ += bytes;
  for (Point& point : points_) {
    point.peak.split[role] += bytes;
    if (point.idle) point.idle->split[role] += bytes;
  }
}

}  // namespace memprof
