#include "kernels/sum.h"

#include "harness.h"

namespace megalith {
namespace {

using SumColumnsTest = KernelTest;

TEST_P(SumColumnsTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) {
    const Matrix x = random(shape);
    const Matrix before = random({1, shape.columns});
    for (const Write write : kWrites) {
      const SumColumns sum{input(x), destination(write, before, kFloats)};
      run(sum);
      EXPECT_TRUE(holds(sum.sums, before, column_sums(x)));
    }
  });
}

class SumAllTest : public KernelTest {
 protected:
  Tensor total(const Matrix& x, bool squares, double before) {
    const SumAll sum{input(x), squares, in_place(before, {DType::kF64})};
    run(sum);
    return sum.total;
  }
};

TEST_P(SumAllTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) {
    const Matrix x = random(shape);
    EXPECT_TRUE(holds(total(x, false, 0), column_sums(row_sums(x))));
    EXPECT_TRUE(holds(total(x, true, 2.5), column_sums(row_sums(x * x)) + 2.5));
  });
}

TEST_P(SumAllTest, CountsEachElementOnceInADoubleTotal) {
  constexpr int64_t kCount = 1'000'003;
  constexpr double kBeyondFloats = 0x1p40 + 1;
  const Matrix x({1, kCount}, -2.0);
  EXPECT_TRUE(holds(total(x, false, kBeyondFloats), kBeyondFloats - 2 * kCount));
  EXPECT_TRUE(holds(total(x, true, kBeyondFloats), kBeyondFloats + 4 * kCount));
}

TEST_P(SumAllTest, InfinityAndNanReachTheTotal) {
  const Matrix finite = random({1, 70'001});
  for (const int64_t place : {0, 35'000, 70'000}) {
    for (const double value : {kInfinity, -kInfinity, kNan}) {
      Matrix x = finite;
      x(0, place) = {value};
      EXPECT_TRUE(holds(total(x, false, 1), value));
      EXPECT_TRUE(holds(total(x, true, 1), value * value));
    }
  }
  EXPECT_TRUE(holds(total(finite, true, kNan), kNan));
}

RUN_IN_ALL_TYPES(SumColumnsTest);
RUN_IN_TYPES(SumAllTest, DType::kF32);

}  // namespace
}  // namespace megalith
