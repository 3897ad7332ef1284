#include "ops/moe/dispatch.h"

#include "harness.h"
#include "kernels/route.h"

namespace megalith {
namespace {

/// Three tokens with two choices each. One choice is dropped, and rows 2 and 6 are gaps.
const std::vector<int64_t> kRowMap = {0, 3, 4, kDropped, 5, 1};

TokenPermutation test_permutation(OpRun& run) {
  return {run.context.device.indices(kRowMap, 2), 7, true};
}

TEST(Dispatch, CopiesEachTokenToTheRowsOfItsChoices) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    return {dispatch(run.context, run.input("x", {3, kHidden}), test_permutation(run))};
  });
  EXPECT_TRUE(is_close(result.out(), tabulate({7, kHidden}, [&](int64_t row, int64_t j) {
                         return sum_over(6, [&](int64_t i) {
                           return kRowMap[i] == row ? result["x"](i / 2, j) : 0;
                         });
                       })));
}

TEST(Combine, SumsEachTokensRowsTimesTheirGates) {
  const OpResult result = check_op([](OpRun& run) -> Values {
    return {combine(run.context, run.input("rows", {7, kHidden}), run.input("gates", {3, 2}),
                    test_permutation(run))};
  });
  EXPECT_TRUE(is_close(result.out(), tabulate({3, kHidden}, [&](int64_t token, int64_t j) {
                         return sum_over(2, [&](int64_t choice) {
                           const int64_t row = kRowMap[2 * token + choice];
                           return row == kDropped
                                      ? 0
                                      : result["gates"](token, choice) * result["rows"](row, j);
                         });
                       })));
}

}  // namespace
}  // namespace megalith
