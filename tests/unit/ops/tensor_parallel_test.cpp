#include "ops/parallel/tensor_parallel.h"

#include "harness.h"

namespace megalith {
namespace {

TEST(EnterTensorParallel, SumsTheGradientsOfTheRanksParts) {
  const Op op = [](OpRun& run) -> Values {
    const Value all_tokens = enter_tensor_parallel(run.context, run.stream("x"));
    const Value part = linear(run.context, all_tokens, run.column_parallel("first", {5, kHidden}));
    return {row_parallel_linear(run.context, part, run.row_parallel("second", {kHidden, 5}))};
  };
  check_op(op);
  EXPECT_TRUE(is_tensor_parallel(op));
}

}  // namespace
}  // namespace megalith
