#include "ops/loss/sum_of_squares.h"

#include "harness.h"
#include "ops/core/elementwise.h"

namespace megalith {
namespace {

TEST(SumOfSquares, LeavesOutThePadding) {
  constexpr int64_t kRealTokens = 3;
  const Op op = [](OpRun& run) -> Values {
    Batch padded = run.batch;
    padded.real_tokens = kRealTokens;
    sum_of_squares(run.context, padded, run.stream("x"), run.loss());
    return {scale(run.context, run.stream("x"), 2)};
  };
  const OpResult result = check_op(op);
  const std::vector<float>& x = result["x"].values;
  EXPECT_NEAR(result.loss, sum_over(kRealTokens * kHidden, [&](int64_t i) { return x[i] * x[i]; }),
              1e-5);
  EXPECT_TRUE(is_tensor_parallel(op));
}

}  // namespace
}  // namespace megalith
