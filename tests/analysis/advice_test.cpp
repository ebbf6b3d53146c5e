#include "analysis/advice.hpp"

#include "base/units.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

std::vector<std::string> actions_of(const auto& list) {
  std::vector<std::string> actions;
  actions.reserve(list.size());
  for (const auto& item : list) actions.push_back(item.action);
  return actions;
}

Recommendation saving(const char* action, std::int64_t allocated, std::int64_t reserved) {
  return {.action = action, .saves = {.allocated_bytes = allocated, .reserved_bytes = reserved}};
}

TEST(Advice, TheLargestSavingLeadsAndTriflesGo) {
  const memprof::Run baseline{
      .memory = {.peak_allocated_bytes = 1000, .peak_reserved_bytes = 2000}};
  std::vector<Recommendation> advice = {saving("an INT8 KV cache", 100, 100),
                                        saving("expandable segments", 0, 900),
                                        saving("a trifle", 9, 19), saving("more slack", 50, -300)};
  rank(advice, baseline);
  EXPECT_THAT(actions_of(advice),
              ::testing::ElementsAre("expandable segments", "an INT8 KV cache"));
}

TEST(Advice, TheBaselineIsTheFirstDtypesLargestRun) {
  const std::vector<memprof::Run> runs = {
      {.id = "long", .workload = Workload{.batch = 1, .context = 400}},
      {.id = "wide", .workload = Workload{.batch = 8, .context = 100}},
      {.id = "other", .workload = Workload{.dtype = Dtype::int8, .batch = 8, .context = 400}}};
  EXPECT_EQ(choose_baseline(runs)->id, "wide");
}

TEST(Advice, TheSmallestCardKeepsAMargin) {
  EXPECT_EQ(smallest_gpu(13 * gib, 0), "t4");
  EXPECT_EQ(smallest_gpu(14 * gib, 0), "rtx5080");
  EXPECT_EQ(smallest_gpu(gib, 80), "rtx4060");
  EXPECT_EQ(smallest_gpu(1000 * gib, 0), std::nullopt);
}

TEST(Advice, TheSmallestCardIsNoLargerThanOneThatItRanOn) {
  EXPECT_EQ(smallest_gpu(44 * gib, 0), "rtx-6000-ada");
  EXPECT_EQ(
      smallest_gpu(44 * gib, 0, {.device = {.name = "NVIDIA L40S", .capacity_bytes = 44 * gib}}),
      "l40s");
}

TEST(Advice, AProgramThatCannotBeRerunGetsEstimatesFromItsSplit) {
  Profile profile{.runs = {{.id = "mine",
                            .memory = {.peak_bytes = 1000,
                                       .at_peak = Split{{600, 400, 0, 0, 0}},
                                       .peak_allocated_bytes = 1000,
                                       .weight_bits = 16,
                                       .kv_cache_bits = 16}}}};
  add_advice_without_reruns(profile);
  add_advice_without_reruns(profile);
  ASSERT_EQ(profile.recommendations.size(), 2);
  EXPECT_EQ(profile.recommendations[0].saves.allocated_bytes, 300);
  EXPECT_EQ(profile.recommendations[1].saves.allocated_bytes, 200);
  EXPECT_FALSE(profile.recommendations[0].rerun);
}

}  // namespace
}  // namespace memprof
