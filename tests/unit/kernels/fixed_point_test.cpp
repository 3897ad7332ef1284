#include "kernels/fixed_point.h"

#include <cmath>

#include "harness.h"
#include "kernels/copy.h"

namespace megalith {
namespace {

class FixedPointTest : public KernelTest {
 protected:
  static Matrix integers_of(const Matrix& x, double scale) {
    return {x.shape(),
            [&](int64_t i, int64_t j) { return Number{std::rint(x(i, j).value * scale)}; }};
  }

  ToFixedPoint convert(const Matrix& x, const Matrix& before, Write write, float scale,
                       float limit) {
    ToFixedPoint kernel{input(x),
                        destination(write, before, kIntegers),
                        scale,
                        limit,
                        in_place(0, kIntegers),
                        in_place(0, kIntegers)};
    run(kernel);
    return kernel;
  }
};

TEST_P(FixedPointTest, RoundsToTheNearestInteger) {
  for_each_alignment([&] {
    for (const auto& [size, scale] : {std::pair{1, 4.0F}, {17, 0x1p22F}, {40'001, 0x1p48F}}) {
      const Matrix x = random({1, size});
      const Matrix before = integers_of(random(x.shape()), 1000);
      for (const Write write : kWrites) {
        const ToFixedPoint done = convert(x, before, write, scale, 0x1p60F);
        const Matrix term = integers_of(x, scale);
        EXPECT_TRUE(equals(done.to.tensor, write == Write::kAdd ? before + term : term));
        EXPECT_TRUE(equals(done.overflow, 0) && equals(done.non_finite, 0));
      }
    }
  });
}

TEST_P(FixedPointTest, FlagsWhatDoesNotFitAndLeavesItOut) {
  for (const double value : {8.0, -8.0, 0x1p127, kInfinity, -kInfinity, kNan}) {
    const Matrix x = Matrix::row_of({7.75, value, -7.75});
    const ToFixedPoint done = convert(x, Matrix::row_of({1, 2, 3}), Write::kAdd, 4, 32);
    EXPECT_TRUE(equals(done.to.tensor, Matrix::row_of({32, 2, -28})));
    EXPECT_TRUE(equals(done.overflow, 1));
    EXPECT_TRUE(equals(done.non_finite, std::isfinite(value) ? 0 : 1));
  }
}

TEST_P(FixedPointTest, ComesBackRoundedOnce) {
  for_each_alignment([&] {
    const Matrix integers = integers_of(random({1, 40'001}) * random({1, 40'001}), 0x1p57);
    const FromFixedPoint back{input(integers, kIntegers), output(integers.shape()), 0x1p48F};
    run(back);
    EXPECT_TRUE(equals(back.to, rounded(integers * 0x1p-48, DType::kF32)));
  });
}

TEST_P(FixedPointTest, IsFilledCopiedAndAdded) {
  for_each_shape([&](Shape shape) {
    const Fill fill{output(shape, kIntegers)};
    run(fill);
    EXPECT_TRUE(equals(fill.out, Matrix(shape, 0.0)));
    const Matrix from = integers_of(random(shape), 0x1p48);
    const Matrix before = integers_of(random(shape), 1000);
    for (const Write write : kWrites) {
      const Copy copy{input(from, {DType::kI64, true}),
                      destination(write, before, {DType::kI64, true})};
      run(copy);
      EXPECT_TRUE(equals(copy.to.tensor, write == Write::kAdd ? before + from : from));
    }
  });
}

RUN_IN_TYPES(FixedPointTest, DType::kF32);

}  // namespace
}  // namespace megalith
