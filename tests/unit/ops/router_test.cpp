#include "ops/moe/router.h"

#include "harness.h"

namespace megalith {
namespace {

constexpr int64_t kRoutedExperts = 4;

/// The operands named "x" and "logits" leave at least 0.05 between a token's best logits, so that
/// no finite difference changes a choice.
Op route_with(const RouterWeights& settings) {
  return [=](OpRun& run) -> Values {
    RouterWeights router = settings;
    router.logits = run.whole_linear("logits", {kRoutedExperts, kHidden});
    return {route(run.context, run.batch, run.stream("x"), router).gates};
  };
}

TEST(Route, TheGatesAreTheLargestProbabilities) {
  for (const bool normalises : {false, true}) {
    const OpResult result = check_op(route_with({.top_k = 2, .normalises = normalises}));
    const HostMatrix p = plain_softmax(result.linear("logits", result["x"]));
    const auto best = [&](int64_t token, int64_t place) {
      return sum_over(kRoutedExperts, [&](int64_t e) {
        return rank_in_row(p, token, e) == place ? p(token, e) : 0;
      });
    };
    EXPECT_TRUE(is_close(result.out(), tabulate({kTokens, 2}, [&](int64_t i, int64_t j) {
                           return best(i, j) / (normalises ? best(i, 0) + best(i, 1) : 1);
                         })));
  }
}

TEST(Route, AddsTheBalanceLossOnceForEachSample) {
  const OpResult result = check_op(route_with({.balance = ExpertBalance{.weight = 3}}));
  const HostMatrix p = plain_softmax(result.linear("logits", result["x"]));
  const double balance =
      kRoutedExperts * sum_over(kRoutedExperts, [&](int64_t e) {
        return sum_over(kTokens, [&](int64_t i) { return p(i, e); }) / kTokens *
               sum_over(kTokens, [&](int64_t i) { return rank_in_row(p, i, e) == 0; }) / kTokens;
      });
  EXPECT_NEAR(result.loss, 3 * 2 * balance, 1e-4);
}

TEST(Route, DropsWhatExceedsAnExpertsCapacity) {
  const OpResult result = check_op(route_with({.capacity = ExpertCapacity{.training = 1}}));
  const HostMatrix logits = result.linear("logits", result["x"]);
  EXPECT_GT(std::ranges::count(result.out().values, 0), 0);
  constexpr int64_t kCapacity = kTokens / kRoutedExperts;
  for (int64_t e = 0; e < kRoutedExperts; ++e) {
    const auto chooses = [&](int64_t i) { return rank_in_row(logits, i, e) == 0; };
    EXPECT_EQ(sum_over(kTokens, [&](int64_t i) { return chooses(i) && result.out()(i, 0) > 0; }),
              std::min<double>(sum_over(kTokens, chooses), kCapacity));
  }
}

TEST(Route, DrawsTheSameSecondExpertWhenItIsRecomputed) {
  const OpResult drawn = check_op(route_with({.top_k = 2, .draws_second = true}));
  EXPECT_FALSE(is_close(drawn.out(), run_op(route_with({.top_k = 2})).out()));
}

}  // namespace
}  // namespace megalith
