#include "config/flags/data.h"

#include <gtest/gtest.h>

#include "support/refusal.h"

namespace megalith {
namespace {

DataSettings parse_data(const std::vector<std::string>& arguments) {
  Options options("train", "", "");
  DataFlags flags;
  add_data_flags(options, flags);
  options.parse(arguments);
  return to_data_settings(flags);
}

TEST(DataFlags, ReadPathsWithAndWithoutWeights) {
  const auto weighted = parse_data({"--data-path", ".7", "a", "3e-1", "2024"}).paths;
  ASSERT_EQ(weighted.size(), 2);
  EXPECT_EQ(weighted[0].weight, 0.7);
  EXPECT_EQ(weighted[1].weight, 0.3);
  EXPECT_EQ(weighted[1].prefix, "2024");
  EXPECT_EQ(parse_data({"--data-path", "2024"}).paths.at(0).prefix, "2024");
  EXPECT_FALSE(parse_data({"--data-path", "a", "1b"}).paths.at(1).weight);
}

TEST(DataFlags, ReadSplitsAsMegatronDoes) {
  EXPECT_EQ(parse_data({}).split, (SplitShares{969, 30, 1}));
  EXPECT_EQ(parse_data({"--split", "949, 50 ,1"}).split, (SplitShares{949, 50, 1}));
  EXPECT_EQ(parse_data({"--split", "0.9/0.1"}).split, (SplitShares{0.9, 0.1, 0}));
  EXPECT_EQ(parse_data({"--split", "100"}).split, (SplitShares{100, 0, 0}));
  EXPECT_EQ(parse_data({"--split", "1,2,3,4"}).split, (SplitShares{1, 2, 3}));
}

TEST(DataFlags, SetEachEodRule) {
  EXPECT_TRUE(parse_data({"--eod-mask-loss"}).eod_rules.mask_loss);
  EXPECT_TRUE(parse_data({"--reset-position-ids"}).eod_rules.reset_positions);
  EXPECT_TRUE(parse_data({"--reset-attention-mask"}).eod_rules.reset_attention);
}

TEST(DataFlags, RefuseWhatMakesNoSense) {
  const std::pair<std::vector<std::string>, std::string_view> cases[] = {
      {{"--data-path", "1", "a", "b"}, "'b' has no weight"},
      {{"--data-path", "1", "a", "2"}, "'2' has no prefix"},
      {{"--data-path", "-1", "a"}, "at least 0"},
      {{"--data-path", "nan", "a"}, "'nan'"},
      {{"--data-path", ""}, "empty path"},
      {{"--split", "0,0,0"}, "above 0"},
      {{"--split", "90,-10"}, "at least 0"},
      {{"--split", "90,ten"}, "'ten'"},
      {{"--data-order", "random"}, "'random'"}};
  for (const auto& [arguments, reason] : cases) {
    EXPECT_TRUE(is_refused([&] { parse_data(arguments); }, {arguments[0], reason}));
  }
}

}  // namespace
}  // namespace megalith
