#include "kernels/attention.h"

#include "harness.h"

namespace megalith {
namespace {

using MergeAttentionTest = KernelTest;

TEST_P(MergeAttentionTest, WeighsEachSideByItsShareOfTheSum) {
  constexpr int64_t kQueries = 67;
  constexpr int64_t kHeads = 3;
  constexpr int64_t kHeadSize = 5;
  const auto by_channel = [](const Matrix& by_head) {
    return Matrix({kQueries, kHeads * kHeadSize},
                  [&](int64_t query, int64_t j) { return by_head(query, j / kHeadSize); });
  };
  // The exponentials of the larger log-sum-exps are beyond fp32.
  for (const double mean : {0.0, 100.0}) {
    const Matrix out = random({kQueries, kHeads * kHeadSize});
    const Matrix other_out = random(out.shape());
    const Matrix lse = random({kQueries, kHeads}, 3, mean);
    const Matrix other_lse = random(lse.shape(), 3, mean);
    const MergeAttention kernel{in_place(out), in_place(lse), input(other_out), input(other_lse)};
    run(kernel);
    const Matrix total = log(exp(lse) + exp(other_lse));
    EXPECT_TRUE(holds(kernel.lse, total));
    EXPECT_TRUE(holds(kernel.out, out * by_channel(exp(lse - total)) +
                                      other_out * by_channel(exp(other_lse - total))));
  }
}

RUN_IN_TYPES(MergeAttentionTest, DType::kF32);

}  // namespace
}  // namespace megalith
