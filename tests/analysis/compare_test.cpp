#include "analysis/compare.hpp"

#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

Profile holding(std::int64_t weights, std::int64_t cache, const std::string& card = "T4") {
  const std::int64_t total = weights + cache;
  return {.runs = {{.id = "a",
                    .label = "a",
                    .device = {.kind = DeviceKind::cuda, .name = card},
                    .memory = {.peak_bytes = total,
                               .at_peak = Split{{weights, cache, 0, 0, 0}},
                               .peak_reserved_bytes = 2000,
                               .footprint_bytes = 2100}}}};
}

std::vector<Fault> faults_of(const Profile& base, const Profile& next, const Gate& gate = {}) {
  const Comparison result = compare(base, next, gate);
  std::vector<Fault> faults;
  for (const RunChange& run : result.runs) {
    for (const Failure& failure : run.failures) faults.push_back(failure.fault);
  }
  EXPECT_EQ(result.passed, faults.empty());
  return faults;
}

TEST(Compare, GrowthFailsOnlyPastTheGate) {
  EXPECT_EQ(faults_of(holding(900, 100), holding(900, 120)), std::vector<Fault>{});
  EXPECT_EQ(faults_of(holding(900, 100), holding(900, 121)), std::vector{Fault::growth});
  EXPECT_EQ(faults_of(holding(900, 100), holding(900, 101), {.max_growth = {.bytes = 0}}),
            std::vector{Fault::growth});
  EXPECT_EQ(faults_of(holding(900, 100), holding(100, 100)), std::vector<Fault>{});
}

TEST(Compare, TheCauseMovedMostInTheDirectionOfThePeak) {
  const Profile base = holding(900, 100);
  const Profile next = holding(500, 600);
  const ByteChange cause = compare(base, next, {}).runs.at(0).cause.value();
  EXPECT_EQ(cause.name, "kv_cache");
  EXPECT_EQ(cause.growth(), 500);
}

TEST(Compare, ABudgetHoldsTheFootprint) {
  EXPECT_EQ(faults_of(holding(1, 1), holding(1, 1), {.budget_bytes = 2100}), std::vector<Fault>{});
  EXPECT_EQ(faults_of(holding(1, 1), holding(1, 1), {.budget_bytes = 2099}),
            std::vector{Fault::budget});
}

TEST(Compare, ARunThatBreaksOrGoesFails) {
  Profile broken = holding(1, 1);
  broken.runs[0].status = Status::out_of_memory;
  EXPECT_EQ(faults_of(holding(900, 100), broken), std::vector{Fault::status});
  Profile two = holding(1, 1);
  two.runs.push_back({.id = "b", .label = "b"});
  EXPECT_EQ(faults_of(two, holding(1, 1)), std::vector{Fault::missing});
  EXPECT_EQ(faults_of(holding(1, 1), two), std::vector<Fault>{});
}

TEST(Compare, OtherCardsPairOnlyOnRequest) {
  EXPECT_INPUT_ERROR(faults_of(holding(1, 1), holding(1, 1, "L4")), "--across-devices");
  EXPECT_EQ(faults_of(holding(1, 1), holding(1, 1, "L4"), {.across_devices = true}),
            std::vector<Fault>{});
  EXPECT_INPUT_ERROR(faults_of({}, holding(1, 1)), "the baseline has no runs");
}

}  // namespace
}  // namespace memprof
