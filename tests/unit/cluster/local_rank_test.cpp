#include "cluster/local_rank.h"

#include <gtest/gtest.h>

namespace megalith {
namespace {

using Masks = std::vector<std::vector<int>>;

TEST(LocalRank, RanksWithOneMaskShareIt) {
  const Masks masks(3, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(divide_cores(masks, 2, 6).cores, 2);
  EXPECT_EQ(divide_cores(masks, 2, 6).idle_cores, 0);
}

TEST(LocalRank, ARankThatIsBoundKeepsItsCores) {
  const Masks masks = {{0, 1, 2}, {4, 5, 6}};
  EXPECT_EQ(divide_cores(masks, 1, 8).cores, 3);
  EXPECT_EQ(divide_cores(masks, 1, 8).idle_cores, 2);
}

TEST(LocalRank, RanksThatAreBoundToASocketShareThatSocket) {
  const Masks masks = {{0, 1, 2, 3}, {4, 5, 6, 7}, {0, 1, 2, 3}, {4, 5, 6, 7}};
  EXPECT_EQ(divide_cores(masks, 0, 8).cores, 2);
}

TEST(LocalRank, AQuotaIsSharedTooAndLeavesEachRankOneCore) {
  const Masks masks(2, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(divide_cores(masks, 0, 4).cores, 2);
  EXPECT_EQ(divide_cores(masks, 0, 1).cores, 1);
}

TEST(LocalRank, IsMisplacedOnASharedGpuOrOnCoresFarFromIt) {
  EXPECT_EQ(misplacement(1, {2, 3}, {0, 1, 2, 3}), "");
  EXPECT_EQ(misplacement(1, {2, 3}, {}), "");
  EXPECT_EQ(misplacement(2, {2, 3}, {0, 1, 2, 3}), "is one of 2 ranks on its GPU");
  EXPECT_EQ(misplacement(1, {3, 5}, {0, 1, 2, 3}), "runs on cores 3,5, but its GPU is near 0-3");
}

}  // namespace
}  // namespace megalith
