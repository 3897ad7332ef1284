#include "device/tile_choice.h"

#include <gtest/gtest.h>

#include <vector>

namespace megalith {
namespace {

constexpr SyclDevice kSyclCpu = {SyclDevice::kCpu, /*is_level_zero=*/false};
constexpr SyclDevice kTile = {};
constexpr SyclDevice kTwoTiles = {.sub_devices = 2};

TEST(TileChoice, GivesEachRankATileUnderEitherHierarchy) {
  const std::vector<SyclDevice> flat(12, kTile);
  const std::vector<SyclDevice> composite(6, kTwoTiles);
  for (int rank = 0; rank < 13; ++rank) {
    EXPECT_EQ(choose_tile(flat, rank, false), (TileChoice{rank % 12}));
    EXPECT_EQ(choose_tile(composite, rank, false), (TileChoice{rank % 12 / 2, rank % 2}));
  }
}

TEST(TileChoice, FollowsAnAffinityMask) {
  // One tile for each process, as a wrapper script sets it; and the mask 0.1,1 under COMPOSITE.
  EXPECT_EQ(choose_tile(std::vector{kTile}, 7, false), (TileChoice{0}));
  const std::vector mixed = {kTile, kTwoTiles};
  EXPECT_EQ(choose_tile(mixed, 0, false), (TileChoice{0}));
  EXPECT_EQ(choose_tile(mixed, 2, false), (TileChoice{1, 1}));
}

TEST(TileChoice, CountsNoGpuTwice) {
  constexpr SyclDevice kInOpenCl = {.is_level_zero = false};
  const std::vector both = {kSyclCpu, kInOpenCl, kInOpenCl, kTile, kTile};
  EXPECT_EQ(choose_tile(both, 0, true), (TileChoice{3}));
  EXPECT_EQ(choose_tile(both, 3, true), (TileChoice{4}));
  EXPECT_EQ(choose_tile(std::vector{kSyclCpu, kInOpenCl}, 0, false), (TileChoice{1}));
}

TEST(TileChoice, TakesTheCpuOrIntegratedGraphicsOnlyIfAsked) {
  const std::vector laptop = {kSyclCpu, SyclDevice{SyclDevice::kIntegratedGpu}};
  EXPECT_FALSE(choose_tile(laptop, 0, false));
  EXPECT_EQ(choose_tile(laptop, 0, true), (TileChoice{1}));
  EXPECT_FALSE(choose_tile(std::vector{kSyclCpu}, 0, false));
  EXPECT_EQ(choose_tile(std::vector{kSyclCpu}, 3, true), (TileChoice{0}));
  EXPECT_FALSE(choose_tile({}, 0, true));
}

}  // namespace
}  // namespace megalith
