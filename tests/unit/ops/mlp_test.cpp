#include "ops/core/mlp.h"

#include "harness.h"
#include "residual_cases.h"

namespace megalith {
namespace {

TEST(Mlp, IsTwoLinearLayersAroundAnActivation) {
  for_each_residual([](const ResidualCase& residual) {
    const Op op = [&](OpRun& run) -> Values {
      return {mlp(run.context, run.stream("x"), run.swiglu_mlp("mlp"), residual.of(run))};
    };
    const OpResult result = check_op(op);
    EXPECT_TRUE(is_close(result.out(), residual.applied_to(result.swiglu_mlp("mlp", result["x"]))));
    EXPECT_TRUE(is_tensor_parallel(op));
  });
}

TEST(Mlp, MayHaveNoGateAndNoBiases) {
  check_op([](OpRun& run) -> Values {
    const MlpWeights weights{{run.replicated("up", {5, kHidden})},
                             Activation::kGeluTanh,
                             {run.replicated("down", {kHidden, 5})}};
    const Value x = run.stream("x");
    return {mlp(run.context, x, weights, {x})};
  });
}

}  // namespace
}  // namespace megalith
