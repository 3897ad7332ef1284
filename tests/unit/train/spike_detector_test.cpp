#include "train/spike_detector.h"

#include <gtest/gtest.h>

#include <cmath>
#include <initializer_list>

namespace megalith {
namespace {

constexpr SpikeRule kBothFactors{.loss_factor = 2, .norm_factor = 10, .window = 4};

/// Each norm is a tenth of its loss.
SpikeDetector detector_after(std::initializer_list<double> losses) {
  SpikeDetector detector;
  for (const double loss : losses) EXPECT_FALSE(detector.observe(kBothFactors, loss, loss / 10));
  return detector;
}

TEST(SpikeDetector, DetectsNothingUntilItsWindowIsFull) {
  EXPECT_FALSE(detector_after({1, 1, 1}).observe(kBothFactors, 1e9, 1e9));
  EXPECT_TRUE(detector_after({1, 1, 1, 1}).observe(kBothFactors, 1e9, 1e9));
}

TEST(SpikeDetector, ASpikeIsAboveTheFactorTimesTheMedianOfTheWindow) {
  const auto judged = [](double loss, double norm) {
    return detector_after({50, 50, 90, 1, 4, 2})
        .observe(kBothFactors, loss, norm)
        .value_or(Spike());
  };
  EXPECT_EQ(judged(6, 2.9).measure, "");
  EXPECT_EQ(judged(std::nextafter(6.0, 7.0), 0).measure, "lm_loss");
  EXPECT_EQ(judged(7, 0).median, 3);
  EXPECT_EQ(judged(0, 3.1).measure, "grad_norm");
  EXPECT_EQ(judged(0, 3.1).value, 3.1);
}

TEST(SpikeDetector, AMeasureWithoutAFactorIsIgnored) {
  EXPECT_FALSE(detector_after({1, 1, 1, 1}).observe({.loss_factor = 2, .window = 4}, 1, 1e9));
  EXPECT_FALSE(detector_after({1, 1, 1, 1}).observe({.norm_factor = 2, .window = 4}, 1e9, 0));
}

TEST(SpikeDetector, KeepsOneWindowAndNoSpike) {
  SpikeDetector detector = detector_after({6, 5, 4, 3, 2});
  EXPECT_TRUE(detector.observe(kBothFactors, 100, 0));
  EXPECT_EQ(detector.losses, std::vector<double>({5, 4, 3, 2}));
}

TEST(SpikeDetector, AResumedRunMayHaveAnotherWindow) {
  EXPECT_TRUE(detector_after({9, 9, 9, 1}).observe({.loss_factor = 2, .window = 1}, 3, 0));
  EXPECT_FALSE(detector_after({1, 1, 1, 1}).observe({.loss_factor = 2, .window = 5}, 3, 0));
}

}  // namespace
}  // namespace megalith
