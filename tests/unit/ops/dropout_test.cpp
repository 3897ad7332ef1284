#include "ops/core/dropout.h"

#include "harness.h"

namespace megalith {
namespace {

TEST(Dropout, DropsSomeValuesAndScalesTheOthers) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    return {dropout(run.context, run.stream("x"), run.dropout_mask())};
  });
  const HostMatrix factors = tabulate(
      {kTokens, kHidden}, [&](int64_t i, int64_t j) { return result.out()(i, j) == 0 ? 0 : 2; });
  EXPECT_TRUE(is_close(result.out(), result["x"] * factors));
  EXPECT_NEAR(std::ranges::count(factors.values, 0), 0.5 * kTokens * kHidden, 8);
}

TEST(Dropout, IsTheIdentityOutsideTraining) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    const Context evaluation(run.context.device, run.context.mesh, {});
    return {dropout(run.context, run.stream("x"), DropoutSite{0.5}.mask(evaluation, run.batch))};
  });
  EXPECT_TRUE(is_close(result.out(), result["x"], 0));
}

}  // namespace
}  // namespace megalith
