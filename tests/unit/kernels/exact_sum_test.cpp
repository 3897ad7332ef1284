#include "kernels/exact_sum.h"

#include <cmath>

#include "harness.h"
#include "kernels/sum.h"

namespace megalith {
namespace {

class ExactSumTest : public KernelTest {
 protected:
  using Terms = AddExactly::Terms;

  static Matrix empty_sum() { return {{1, exact_sum::kWords}, 0.0}; }

  /// The words of `sum` after adding `x`. They are small enough for a Matrix.
  Matrix added(const Matrix& sum, const Matrix& x, Terms terms, int64_t first = 0) {
    const AddExactly add{input(x), terms, in_place(sum, kIntegers), first};
    run(add);
    return read(add.total);
  }

  Tensor value_of(const Matrix& sum) {
    const RoundExactSums round{input(sum, kIntegers), output({1, sum.rows()}, {DType::kF64})};
    run(round);
    return round.values;
  }
};

TEST_P(ExactSumTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) {
    const Matrix x = random(shape);
    const Matrix magnitudes(shape,
                            [&](int64_t i, int64_t j) { return Number{std::abs(x(i, j).value)}; });
    for (const auto& [terms, each] : {std::pair{Terms::kValues, x},
                                      {Terms::kSquares, x * x},
                                      {Terms::kMagnitudes, magnitudes},
                                      {Terms::kRoots, sqrt(magnitudes)}}) {
      EXPECT_TRUE(holds(value_of(added(empty_sum(), x, terms, 5)), column_sums(row_sums(each))));
    }
  });
}

TEST_P(ExactSumTest, PartsGiveTheWordsOfTheWholeInAnyOrder) {
  constexpr int64_t kFirst = 37;
  const Matrix x = random({1, 40'001});
  const Matrix whole = added(empty_sum(), x, Terms::kSquares, kFirst);
  for (const int64_t runs : {1, 3, 200}) {
    const int64_t cut = runs * AddExactly::kRun - kFirst;
    const Matrix tail =
        added(empty_sum(), x.column_range(cut, x.columns() - cut), Terms::kSquares, kFirst + cut);
    const Matrix both = added(tail, x.column_range(0, cut), Terms::kSquares, kFirst);
    for (int i = 0; i < exact_sum::kWords; ++i) EXPECT_EQ(both(0, i).value, whole(0, i).value);
  }
}

TEST_P(ExactSumTest, KeepsASmallTermBetweenLargeOnesThatCancel) {
  Matrix sum = empty_sum();
  for (const double term : {0x1.8p127, 0x1.4p-120, -0x1p127, -0x1p126})
    sum = added(sum, term, Terms::kValues);
  EXPECT_EQ(read(value_of(sum))(0, 0).value, 0x1.4p-120);
}

TEST_P(ExactSumTest, IsNanAfterATermThatIsNotFinite) {
  for (const double term : {kInfinity, -kInfinity, kNan}) {
    Matrix x = random({1, 300});
    x(0, 299) = {term};
    EXPECT_TRUE(holds(value_of(added(empty_sum(), x, Terms::kValues)), kNan));
  }
}

TEST_P(ExactSumTest, CanBeTheTotalOfSumAll) {
  const Matrix x = random({3, 70});
  const SumAll sum{input(x), true, in_place(empty_sum(), kIntegers)};
  run(sum);
  EXPECT_TRUE(holds(value_of(read(sum.total)), column_sums(row_sums(x * x))));
}

RUN_IN_TYPES(ExactSumTest, DType::kF32, DType::kBF16);

}  // namespace
}  // namespace megalith
