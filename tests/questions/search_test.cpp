#include "models/questions/search.hpp"

#include <gtest/gtest.h>

namespace memprof {
namespace {

constexpr std::int64_t weights = 1'000'000;

/// A card that holds `largest` sequences, though its spare bytes would suggest `apparent`.
Found search_card(std::int64_t largest, std::int64_t apparent, std::int64_t limit) {
  const auto run = [&](const Workload& workload) {
    if (workload.batch > largest) return Run{.status = Status::out_of_memory};
    Split split;
    split[Category::weights] = weights;
    return Run{.workload = workload,
               .memory = {.peak_bytes = weights + 100 * workload.batch + 5000,
                          .at_peak = split,
                          .headroom_bytes = 100 * (apparent - workload.batch)}};
  };
  return find_largest({.limit = limit, .run = run});
}

std::int64_t answer(const Found& found) {
  return found.run.value_or(Run{}).workload.value_or(Workload{.batch = 0}).batch;
}

TEST(Search, ConfirmsEveryAnswerWhenTheEstimateIsNear) {
  for (std::int64_t largest = 0; largest <= 65536; largest += 1 + largest / 9) {
    const Found found = search_card(largest, largest + largest / 2000, 65536);
    EXPECT_TRUE(found.confirmed) << largest;
    EXPECT_EQ(answer(found), largest);
  }
}

TEST(Search, ConfirmsEveryAnswerInASmallRangeWhateverTheEstimate) {
  for (std::int64_t largest = 0; largest <= 2000; largest += 7) {
    const Found found = search_card(largest, 5 * largest, 2000);
    EXPECT_TRUE(found.confirmed) << largest;
    EXPECT_EQ(answer(found), largest);
  }
}

TEST(Search, StopsAtItsBudgetWithAValueThatFits) {
  const Found found = search_card(20011, 60000, 65536);
  EXPECT_EQ(found.runs, most_search_runs);
  EXPECT_FALSE(found.confirmed);
  EXPECT_LE(answer(found), 20011);
  EXPECT_GT(found.too_large, 20011);
}

}  // namespace
}  // namespace memprof
