#include "ops/core/linear.h"

#include "harness.h"
#include "residual_cases.h"

namespace megalith {
namespace {

TEST(Linear, IsAGemmWithABias) {
  for (const auto layer : {linear, column_parallel_linear}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {layer(run.context, run.stream("x"), run.whole_linear("layer", {3, kHidden}))};
    });
    EXPECT_TRUE(is_close(result.out(), result.linear("layer", result["x"])));
  }
}

TEST(Linear, MayHaveNoBiasAndShareItsWeight) {
  check_op([](OpRun& run) -> Values {
    const LinearWeights weights{run.replicated("weight", {kHidden, kHidden})};
    const Value x = column_parallel_linear(run.context, run.stream("x"), weights);
    return {linear(run.context, row_parallel_linear(run.context, x, weights), weights)};
  });
}

TEST(RowParallelLinear, AddsItsResultToTheResidualAfterDropout) {
  for_each_residual([](const ResidualCase& residual) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      return {row_parallel_linear(run.context, run.stream("x", 3),
                                  run.row_parallel("layer", {kHidden, 3}), residual.of(run))};
    });
    EXPECT_TRUE(is_close(result.out(), residual.applied_to(result.linear("layer", result["x"]))));
  });
}

TEST(RowParallelLinear, TwoRanksMatchOneAfterAColumnParallelLayer) {
  for_each_residual([](const ResidualCase& residual) {
    EXPECT_TRUE(is_tensor_parallel([&](OpRun& run) -> Values {
      const Value x = column_parallel_linear(run.context, run.stream("x"),
                                             run.column_parallel("first", {5, kHidden}));
      return {row_parallel_linear(run.context, x, run.row_parallel("second", {kHidden, 5}),
                                  residual.of(run))};
    }));
  });
}

}  // namespace
}  // namespace megalith
