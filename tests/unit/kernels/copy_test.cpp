#include "kernels/copy.h"

#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

using FillTest = KernelTest;
using CopyTest = KernelTest;

TEST_P(FillTest, SetsEveryElement) {
  for_each_shape([&](Shape shape) {
    for (const float value : {0.0F, -0.3F}) {
      const Fill fill{output(shape), value};
      run(fill);
      EXPECT_TRUE(holds(fill.out, Matrix(shape, value)));
    }
  });
}

TEST_P(CopyTest, ConvertsToEveryType) {
  for_each_shape([&](Shape shape) {
    const Matrix from = random(shape);
    const Matrix unrounded = random(shape);
    for (const DType to : kComputeTypes) {
      const Matrix before = rounded(unrounded, to);
      for (const Write write : kWrites) {
        const Copy copy{input(from), destination(write, before, {to})};
        run(copy);
        EXPECT_TRUE(holds(copy.to, before, from));
      }
    }
  });
}

TEST_P(CopyTest, FollowsStrides) {
  const Matrix from = random({17, 40});
  const Matrix before = random(from.shape());
  for_each_alignment([&] {
    for (const auto& [source, target] :
         {std::pair{strided(), plain()}, {plain(), strided()}, {strided(), strided()}}) {
      for (const Write write : kWrites) {
        const Copy copy{input(from, source), destination(write, before, target)};
        run(copy);
        EXPECT_TRUE(holds(copy.to, before, from));
      }
    }
  });
}

TEST_P(CopyTest, ScalesWhatItCopiesButNotWhatItAddsTo) {
  const Matrix from = random({17, 43});
  const Matrix before = random(from.shape());
  for (const Write write : kWrites) {
    const Copy copy{input(from), destination(write, before, plain()), -0.3F};
    run(copy);
    EXPECT_TRUE(holds(copy.to, before, from * -0.3F));
  }
}

TEST_P(CopyTest, RoundsEdgesAsTheHostDoes) {
  const Matrix edges = Matrix::row_of(
      {kInfinity, kNan,        3.4e38,     1e5,       65520,     65519,     65504,  // Overflow.
       0x1.01p0,  0x1.03p0,    0x1.0101p0, 0x1.002p0, 0x1.006p0, 0x1.ffep0,         // Ties.
       0x1p-14,   0x1.ffcp-15, 0x1.8p-24,  0x1p-24,   0x1.1p-25, 0x1p-25,   1e-30, 0});
  const Matrix from = rounded(edges * transposed(Matrix::row_of({1, -1})), type());
  for (const DType to : kComputeTypes) {
    const Copy copy{input(from), {output(from.shape(), {to})}};
    run(copy);
    EXPECT_TRUE(holds(copy.to.tensor, from));
  }
}

TEST_P(CopyTest, KeepsANanWhoseBitsAreAllSet) {
  // Rounding by adding to the bits would carry this one over to zero.
  const Shape shape = {1, 37};
  for (const DType to : kComputeTypes) {
    const Copy copy{output(shape), {output(shape, {to})}};
    run(copy);
    EXPECT_TRUE(holds(copy.to.tensor, Matrix(shape, kNan)));
  }
}

TEST_P(CopyTest, AddsUpToInfinity) {
  const Matrix from = rounded(Matrix::row_of({4e4, -4e4, kInfinity, 1, 1}), type());
  const Matrix before = Matrix::row_of({4e4, -4e4, -kInfinity, kInfinity, kNan});
  const Copy copy{input(from), destination(Write::kAdd, before, {DType::kF16})};
  run(copy);
  EXPECT_TRUE(
      holds(copy.to.tensor, Matrix::row_of({kInfinity, -kInfinity, kNan, kInfinity, kNan})));
}

class FillNormalTest : public KernelTest {
 protected:
  static constexpr RandomStream kStream = {0x0123456789abcdef};

  Matrix draw(const FillNormal& fill) {
    run(fill);
    return read(fill.out);
  }
};

class RoundedNormalTest : public FillNormalTest {};

TEST_P(RoundedNormalTest, DrawsTheNumbersOfItsStream) {
  constexpr int64_t kFirst = (int64_t{1} << 35) + 3;
  constexpr float kStddev = 0.02F;
  for_each_shape([&](Shape shape) {
    const int64_t row_step = shape.columns + 5;
    const FillNormal fill{output(shape, strided()), kStream, kFirst, row_step, kStddev};
    run(fill);
    EXPECT_TRUE(holds(fill.out, Matrix(shape, [&](int64_t i, int64_t j) {
                        const int64_t place = kFirst + i * row_step + j;
                        // Each device has its own sine, whose error is absolute; the radius is
                        // below 6.
                        return Number{
                            random_normals(kStream, place / 4).values[place % 4] * kStddev,
                            6 * kStepError * kStddev};
                      })));
  });
}

TEST_P(FillNormalTest, ABoxEqualsItsPlaceInTheWhole) {
  const Shape shape = {37, 101};
  const Matrix whole = draw({output(shape), kStream, 0, shape.columns});
  for (const Box& box : {Box{0, 0, {1, 1}}, Box{5, 2, {17, 7}}, Box{36, 3, {1, 98}},
                         Box{1, 0, {36, 101}}, Box{0, 100, {37, 1}}}) {
    const FillNormal fill{output(box.shape), kStream, box.row * shape.columns + box.column,
                          shape.columns};
    run(fill);
    EXPECT_TRUE(holds(fill.out, whole.slice(box)));
  }
}

TEST_P(FillNormalTest, HasTheMomentsOfIndependentNormals) {
  constexpr int64_t kCount = 100'000;
  const Matrix x = draw({output({1, kCount}), kStream, 0, kCount, 3}) / 3;
  const Matrix other = draw({output({1, kCount}), {kStream.key + 1}, 0, kCount});
  // Four standard errors, for terms of the given variance.
  const auto expect_mean = [](const Matrix& terms, double mean, double variance) {
    EXPECT_NEAR(row_means(terms)(0, 0).value, mean, 4 * std::sqrt(variance / kCount));
  };
  expect_mean(x, 0, 1);
  expect_mean(x * x, 1, 2);
  expect_mean(x * x * x, 0, 15);
  expect_mean(x * x * x * x, 3, 96);
  expect_mean(x.column_range(0, kCount - 1) * x.column_range(1, kCount - 1), 0, 1);
  expect_mean(x * other, 0, 1);
}

RUN_IN_ALL_TYPES(FillTest);
RUN_IN_ALL_TYPES(CopyTest);
RUN_IN_ALL_TYPES(RoundedNormalTest);
RUN_IN_TYPES(FillNormalTest, DType::kF32);

}  // namespace
}  // namespace megalith
