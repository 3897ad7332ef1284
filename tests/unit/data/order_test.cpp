// The pieces of the sample order that need no files.
#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "base/hash.h"
#include "corpora.h"
#include "data/data_settings.h"
#include "data/order/blend.h"
#include "data/order/permutation.h"

namespace megalith {
namespace {

Ids split_ends(const SplitShares& shares, int64_t count) {
  Ids ends;
  for (const Split split : {Split::kTrain, Split::kValidation, Split::kTest}) {
    const Extent part = extent_of_split(shares, split, count);
    EXPECT_EQ(part.first, ends.empty() ? 0 : ends.back());
    ends.push_back(part.end());
  }
  return ends;
}

TEST(Split, HasMegatronsBoundaries) {
  EXPECT_EQ(split_ends({949, 50, 1}, 7386), (Ids{7010, 7379, 7386}));
  EXPECT_EQ(split_ends({1, 1, 1}, 10), (Ids{4, 7, 10}));
  EXPECT_EQ(split_ends({50, 50, 0}, 5), (Ids{3, 5, 5}));
  EXPECT_EQ(split_ends({50, 50, 0}, 3), (Ids{1, 3, 3}));
  EXPECT_EQ(split_ends({990, 10, 0}, 50), (Ids{50, 50, 50}));
}

TEST(Split, NeverStartsBeforeTheFile) { EXPECT_EQ(split_ends({0, 1, 1}, 3), (Ids{0, 1, 3})); }

Ids shuffle(int64_t size, int64_t number) {
  const Permutation permutation(size, random_stream(1, "test"), number);
  Ids order;
  for (int64_t i = 0; i < size; ++i) order.push_back(permutation[i]);
  return order;
}

TEST(Permutation, GivesEachNumberOnce) {
  for (const int64_t size : {1, 2, 3, 63, 64, 65, 128, 129, 5000}) {
    EXPECT_EQ(sorted(shuffle(size, 0)), numbers(0, size));
  }
}

TEST(Permutation, MakesAllOrdersEquallyLikely) {
  std::map<Ids, int> counts;
  for (int64_t number = 0; number < 12000; ++number) ++counts[shuffle(5, number)];
  ASSERT_EQ(counts.size(), 120);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += std::pow(count - 100, 2) / 100;
  EXPECT_LT(chi_square, 173);  // The 99.9th percentile at 119 degrees of freedom.
}

std::vector<std::vector<double>> share_cases() {
  std::vector<std::vector<double>> cases = {{1}, {1, 1}, {7, 3}, {0.001, 0.999}, {1, 1, 1}};
  for (const int64_t size : {3, 4, 5, 8, 13, 40, 200}) {
    auto& weights = cases.emplace_back();
    for (int64_t i = 0; i < size; ++i) {
      weights.push_back(std::pow(200, unit_interval(random_bits({1}, size, i).words[0])));
    }
  }
  for (auto& weights : cases) {
    const double total = std::reduce(weights.begin(), weights.end());
    for (double& weight : weights) weight /= total;
  }
  return cases;
}

double largest_error(const Blend& blend, const std::vector<double>& shares, int64_t samples) {
  double largest = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    largest = std::max(largest, std::abs(blend.draws()[i] - shares[i] * samples));
  }
  return largest;
}

TEST(Blend, StaysWithinOneSampleOfTheShares) {
  for (const auto& shares : share_cases()) {
    Blend blend(shares, Ids(shares.size()));
    for (int64_t samples = 1; samples <= 10000; ++samples) {
      blend.next();
      ASSERT_LT(largest_error(blend, shares, samples), 1) << shares.size() << " " << samples;
    }
    blend.skip(1'000'000'000'000);
    EXPECT_LT(largest_error(blend, shares, 1'000'000'010'000), 1);
  }
}

TEST(Blend, SkipsAndResumesToWhereDrawingLeads) {
  for (const auto& shares : share_cases()) {
    Blend drawn(shares, Ids(shares.size()));
    for (int64_t samples = 0; samples < 30000; ++samples) {
      if (samples % 101 != 0) {
        drawn.next();
        continue;
      }
      Blend skipped(shares, Ids(shares.size()));
      skipped.skip(samples);
      ASSERT_EQ(skipped.draws(), drawn.draws()) << shares.size() << " " << samples;
      Blend resumed(shares, drawn.draws());
      ASSERT_EQ(resumed.next(), drawn.next());
    }
  }
}

}  // namespace
}  // namespace megalith
