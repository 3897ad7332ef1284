#include "kernels/sum.h"

#include <algorithm>
#include <cmath>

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

using TotalsTest = KernelTest;

TEST_P(TotalsTest, MagnitudesAreAddedAndTheLargestIsKept) {
  for (const int64_t size : {1, 17, 40'001}) {
    Matrix x = random({1, size});
    Matrix magnitudes = x;
    double largest = 2;
    double non_zeros = 0;
    for (int64_t i = 0; i < size; ++i) {
      if (i % 3 == 1) x(0, i) = {0};
      magnitudes(0, i) = {std::abs(x(0, i).value)};
      largest = std::max(largest, magnitudes(0, i).value);
      non_zeros += x(0, i).value != 0 ? 1 : 0;
    }
    Matrix expected = Matrix::row_of({0, 0, 0, 2 + non_zeros, largest});
    expected.paste(0, SumMagnitudes::kSquares, row_sums(x * x) + 2);
    expected.paste(0, SumMagnitudes::kMagnitudes, row_sums(magnitudes) + 2);
    expected.paste(0, SumMagnitudes::kRoots, row_sums(sqrt(magnitudes)) + 2);
    const SumMagnitudes sum{input(x), in_place(Matrix(expected.shape(), 2.0), {DType::kF64})};
    run(sum);
    EXPECT_TRUE(holds(sum.totals, expected));
  }
}

TEST_P(TotalsTest, ATableIsSummedOverItsRows) {
  const Matrix table = random({5, 301});
  const SumTable sum{input(table, {DType::kF64}), output({1, 301}, {DType::kF64})};
  run(sum);
  EXPECT_TRUE(holds(sum.sums, column_sums(table)));
}

TEST_P(TotalsTest, ARowIsRaisedToTheLargestOfEachColumn) {
  for (const int64_t rows : {1, 700}) {
    const Matrix x = random({rows, 5});
    const Matrix before = Matrix::row_of({-9, 9, 0, -9, 1});
    const MaxColumns maximum{input(x, kFloats), in_place(before, kFloats)};
    run(maximum);
    EXPECT_TRUE(holds(maximum.largest,
                      transposed(row_maxima(side_by_side(transposed(x), transposed(before))))));
  }
}

RUN_IN_ALL_TYPES(SumColumnsTest);
RUN_IN_TYPES(SumAllTest, DType::kF32, DType::kBF16);
RUN_IN_TYPES(TotalsTest, DType::kF32, DType::kBF16);

}  // namespace
}  // namespace megalith
