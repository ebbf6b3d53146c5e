#include "virtual_gpu/arena.hpp"

#include <gmock/gmock.h>

#include <fstream>

namespace memprof::virtual_gpu {
namespace {

using ::testing::_;
using ::testing::Pair;
using ::testing::UnorderedElementsAre;

constexpr std::int64_t mib = 1 << 20;

TEST(Arena, FillsAChunkUpwardsOpensTheNextBelowAndForgetsItsPast) {
  Arena arena;
  const auto first = arena.reserve(1);
  const auto second = arena.reserve(3 * mib);
  const auto third = arena.reserve(33 * mib);
  EXPECT_EQ(second - first, 2 * mib);
  EXPECT_EQ(first - third, 64 * mib);
  for (const auto address : {first, third, second}) EXPECT_GT(arena.release(address), 0);
  EXPECT_EQ(arena.release(first), 0);
  EXPECT_EQ(arena.reserve(Arena::top - Arena::bottom - Arena::chunk_bytes),
            Arena::bottom + Arena::chunk_bytes);
  EXPECT_EQ(arena.reserve(1), 0);
}

TEST(Arena, PlacesRangesAsARealDriverDid) {
  std::ifstream log(TESTS_FOLDER
                    "/fixtures"
                    "/h100-addresses.txt");
  log.ignore(200, '\n');
  Arena arena;
  std::map<std::int64_t, std::uintptr_t> ours;
  std::map<std::uintptr_t, int> count_by_shift;
  for (std::int64_t address = 0, size = 0; log >> address >> size;) {
    if (size == 0) {
      ASSERT_GT(arena.release(ours.at(address)), 0);
    } else {
      ours[address] = arena.reserve(size * mib);
      ++count_by_shift[ours[address] - address * mib];
    }
  }
  // Two of the 411 went into chunks that the CUDA context had opened.
  EXPECT_THAT(count_by_shift, UnorderedElementsAre(Pair(_, 409), Pair(_, 1), Pair(_, 1)));
}

TEST(Arena, FindsTheRangeAroundAnAddress) {
  Arena arena;
  const std::uintptr_t start = arena.reserve(1);
  EXPECT_EQ(arena.range_around(start + 7), std::pair(start, Arena::page_bytes));
  EXPECT_EQ(arena.range_around(start + Arena::page_bytes).second, 0);
  EXPECT_EQ(arena.range_around(start - 1).second, 0);
}

}  // namespace
}  // namespace memprof::virtual_gpu
