#include "analysis/trend.hpp"

#include <gtest/gtest.h>

#include <random>

namespace memprof {
namespace {

/// A point a second, whose idle floor is `floor_at(second)`.
template <class Floor>
Trend trend_of(Floor floor_at) {
  std::vector<TimelinePoint> timeline;
  for (int second = 0; second < 100; ++second) {
    const std::int64_t bytes = floor_at(second);
    timeline.push_back({.time_ms = 1e3 * second,
                        .peak = {{0, 0, 100, 0, bytes}},
                        .idle = Split{{0, 0, 0, 0, bytes}}});
  }
  return find_trend(timeline).value();
}

TEST(Trend, FindsALeakThatBeginsLateAndItsRate) {
  const Growth leak =
      trend_of([](int second) { return 2 * mib * std::max(0, second - 90); }).leak.value();
  EXPECT_DOUBLE_EQ(static_cast<double>(leak.to_bytes - leak.from_bytes) / leak.seconds, 2 * mib);
}

TEST(Trend, FindsALeakInRareSteps) {
  EXPECT_TRUE(trend_of([](int second) { return 8 * mib * (second / 15); }).leak);
  EXPECT_FALSE(trend_of([](int second) { return 8 * kib * (second / 15); }).leak);
}

TEST(Trend, TellsOneStepFromALeak) {
  const Trend trend = trend_of([](int second) { return second < 70 ? 10 * mib : 500 * mib; });
  EXPECT_FALSE(trend.leak);
  EXPECT_EQ(trend.step.value().to_bytes, 500 * mib);
}

TEST(Trend, ANoisyFloorIsNoLeak) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    EXPECT_FALSE(trend_of([&](int) { return static_cast<int>(random() % 8'000'000); }).leak);
  }
}

}  // namespace
}  // namespace memprof
