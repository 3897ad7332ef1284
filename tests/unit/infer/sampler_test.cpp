#include "infer/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"

namespace megalith {
namespace {

/// The logits of the probabilities 0.1, 0.4, 0.05, 0.3 and 0.15, far from zero.
const std::vector<float> kLogits = {200 + std::log(0.1F), 200 + std::log(0.4F),
                                    200 + std::log(0.05F), 200 + std::log(0.3F),
                                    200 + std::log(0.15F)};

/// Each count must lie within four standard deviations, so a weight of 0 is never drawn.
void expect_draws(const SamplingSettings& settings, const std::vector<double>& weights,
                  const std::vector<float>& logits = kLogits) {
  constexpr int64_t kDraws = 20000;
  std::vector<int64_t> counts(logits.size());
  for (int64_t draw = 0; draw < kDraws; ++draw) ++counts.at(sample(logits, settings, draw));
  const double total = std::reduce(weights.begin(), weights.end());
  for (size_t id = 0; id < counts.size(); ++id) {
    const double share = weights[id] / total;
    EXPECT_NEAR(counts[id], kDraws * share, 4 * std::sqrt(kDraws * share * (1 - share))) << id;
  }
}

TEST(Sampler, DrawsFromTheSoftmax) { expect_draws({}, {10, 40, 5, 30, 15}); }

TEST(Sampler, HalfTheTemperatureSquaresProbabilities) {
  expect_draws({.temperature = 0.5}, {100, 1600, 25, 900, 225});
}

TEST(Sampler, IsGreedyAtAndNearZero) {
  expect_draws({.temperature = 0}, {0, 1, 0}, {1, 2, 2});
  expect_draws({.temperature = 1e-320}, {0, 1, 0, 0, 0});
}

TEST(Sampler, TopKKeepsTheLikeliestAndTheirTies) {
  expect_draws({.top_k = 2}, {0, 40, 0, 30, 0});
  expect_draws({.top_k = 99}, {10, 40, 5, 30, 15});
  expect_draws({.top_k = 1}, {0, 1, 1}, {1, 2, 2});
}

TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) {
  expect_draws({.top_p = 0.71}, {0, 40, 0, 30, 15});
  expect_draws({.top_p = 0.69}, {0, 40, 0, 30, 0});
  expect_draws({.top_p = 0}, {0, 1, 0, 0, 0});
}

TEST(Sampler, TopPComesAfterTemperatureAndTopK) {
  // The first two have 0.917 of what is left; without either step they have less than 0.9.
  expect_draws({.temperature = 0.5, .top_k = 3, .top_p = 0.9}, {0, 1600, 0, 900, 0});
}

TEST(Sampler, PenalizesEachEarlierTokenOnce) {
  std::vector<float> logits = {4, -4, 4, 0};
  penalize_repetition(logits, std::vector<int32_t>{0, 1, 0, 3, 1}, 2);
  EXPECT_EQ(logits, (std::vector<float>{2, -8, 4, 0}));
}

TEST(Sampler, FailsOnLogitsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    EXPECT_THROW(sample(std::vector<float>{1, bad}, {.temperature = 0}, 0), Error);
  }
}

}  // namespace
}  // namespace megalith
