#include "kernels/convolution.h"

#include <algorithm>

#include "harness.h"

namespace megalith {
namespace {

class ConvolutionTest : public KernelTest {
 protected:
  using Offsets = std::vector<int64_t>;

  /// Each token gets the row `lag` before it, or zeros if that is outside its segment.
  static Matrix delayed(const Matrix& x, const Offsets& offsets, int64_t lag) {
    return {x.shape(), [&](int64_t token, int64_t column) {
              const auto end = std::ranges::upper_bound(offsets, token);
              const int64_t from = token - lag;
              return from >= end[-1] && from < *end ? x(from, column) : Number{};
            }};
  }

  void check(const Offsets& offsets, int64_t channels, int64_t taps) {
    const Matrix x = random({offsets.back(), channels});
    const Matrix weight = random({taps, channels});
    const auto operands = [&] {
      return ConvolutionOperands{input(x),
                                 input(weight, strided()),
                                 {indices(offsets), std::make_shared<const Offsets>(offsets)}};
    };
    Matrix sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap)
      sum = sum + weight.row_range(tap, 1) * delayed(x, offsets, taps - 1 - tap);
    const Matrix sigmoid = 1 / (1 + exp(0 - sum));
    const CausalConvolution forward{operands(), output(x.shape())};
    run(forward);
    EXPECT_TRUE(holds(forward.out, sum * sigmoid));

    const Matrix out_gradient = random(x.shape());
    const Matrix sum_gradient =
        perhaps_rounded(out_gradient * (sigmoid + sum * sigmoid / (1 + exp(sum))), type());
    Matrix x_gradient = 0;
    Matrix weight_gradient = weight;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t lag = taps - 1 - tap;
      x_gradient = x_gradient + weight.row_range(tap, 1) * delayed(sum_gradient, offsets, -lag);
      weight_gradient.paste(tap, 0, column_sums(sum_gradient * delayed(x, offsets, lag)));
    }
    const Matrix before = random(weight.shape());
    for (const Write write : kWrites) {
      const CausalConvolutionBackward backward{operands(), in_place(out_gradient),
                                               output(x.shape()),
                                               destination(write, before, {DType::kF32, true})};
      run(backward);
      EXPECT_TRUE(holds(backward.x_gradient, x_gradient));
      EXPECT_TRUE(holds(backward.weight_gradient, before, weight_gradient));
    }
  }
};

TEST_P(ConvolutionTest, StartsAfreshInEachSegment) {
  for_each_alignment([&] { check({0, 1, 3, 70, 74, 139}, 43, 4); });
}

TEST_P(ConvolutionTest, TakesAnyNumberOfTaps) {
  check({0, 5}, 264, 1);
  check({0, 1}, 3, 2);
  check({0, 4, 20}, 16, 9);
}

RUN_IN_ALL_TYPES(ConvolutionTest);

}  // namespace
}  // namespace megalith
