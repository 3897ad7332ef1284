#include "ops/attention/relative_bias.h"

#include "harness.h"

namespace megalith {
namespace {

TEST(RelativeBias, GivesEachDistanceItsBucketsRow) {
  // For the distances from -6 to 6.
  const std::vector<int64_t> both_ways = {3, 3, 3, 2, 2, 1, 0, 5, 6, 6, 7, 7, 7};
  const std::vector<int64_t> causal = {7, 6, 4, 3, 2, 1, 0, 0, 0, 0, 0, 0, 0};
  for (const bool is_causal : {false, true}) {
    const OpResult result = check_op([&](OpRun& run) -> Values {
      const Tensor buckets = distance_buckets(run.context.device, {8, 6}, is_causal);
      return {relative_bias(run.context, {run.replicated("table", {8, 2}), buckets})};
    });
    EXPECT_TRUE(is_close(result.out(), tabulate({13, 2}, [&](int64_t i, int64_t j) {
                           return result["table"]((is_causal ? causal : both_ways)[i], j);
                         })));
  }
}

}  // namespace
}  // namespace megalith
