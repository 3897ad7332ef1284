#include "kernels/activation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "harness.h"

namespace megalith {
namespace {

struct Curve {
  const char* name;
  Activation kind;
  double (*at)(double x);
};

double gelu_tanh(double x) {
  return 0.5 * x * (1 + std::tanh(0.79788456 * x * (1 + 0.044715 * x * x)));
}

constexpr Curve kQuickGegluCurve = {"quick GeGLU", Activation::kQuickGeglu,
                                    [](double x) { return x / (1 + std::exp(-1.702 * x)); }};

constexpr Curve kCurves[] = {
    {"tanh GELU", Activation::kGeluTanh, gelu_tanh},
    {"erf GELU", Activation::kGeluErf,
     [](double x) { return 0.5 * x * (1 + std::erf(x / std::numbers::sqrt2)); }},
    {"squared ReLU", Activation::kSquaredRelu, [](double x) { return x > 0 ? x * x : 0; }},
    {"SwiGLU", Activation::kSwiglu, [](double x) { return x / (1 + std::exp(-x)); }},
    {"ReLU", Activation::kRelu, [](double x) { return x > 0 ? x : 0; }},
    {"GeGLU", Activation::kGeglu, gelu_tanh},
    kQuickGegluCurve,
    {"tanh", Activation::kTanh, [](double x) { return std::tanh(x); }}};

/// A curve is x times a gate, whose error is absolute until the gate has closed.
Matrix values(const Curve& curve, const Matrix& x) {
  return {x.shape(), [&](int64_t i, int64_t j) {
            const double point = x(i, j).value;
            const double value = curve.at(point);
            return Number{value,
                          2 * kStepError * (std::abs(value) + std::min(std::abs(point), 8.0))};
          }};
}

/// By differences, so that no derivative is worked out twice in the same wrong way. The gate's
/// error comes back multiplied by the steepness of its argument.
Matrix derivatives(const Curve& curve, const Matrix& x) {
  return {
      x.shape(), [&](int64_t i, int64_t j) {
        const double point = x(i, j).value;
        if (curve.kind == Activation::kRelu) return Number{point > 0 ? 1.0 : 0.0};  // A corner.
        const double step = 1e-7 * std::max(1.0, std::abs(point));
        const double derivative = (curve.at(point + step) - curve.at(point - step)) / (2 * step);
        return Number{derivative,
                      2 * kStepError * (std::abs(derivative) + 1 + std::min(std::abs(point), 8.0))};
      }};
}

class ActivationTest : public KernelTest {
 protected:
  void check(const Curve& curve, const Matrix& points) {
    SCOPED_TRACE(curve.name);
    const Matrix out_gradient = random(points.shape());
    Matrix x = points;
    Matrix out = values(curve, points);
    Matrix x_gradient = out_gradient * derivatives(curve, points);
    if (inputs_per_output(curve.kind) == 2) {
      const Matrix second_half = random(points.shape());
      x = side_by_side(points, second_half);
      x_gradient = side_by_side(x_gradient * second_half, out_gradient * out);
      out = out * second_half;
    }

    const ActivationForward forward{curve.kind, input(x), output(out.shape())};
    run(forward);
    EXPECT_TRUE(holds(forward.out, out));

    const ActivationBackward backward{curve.kind, in_place(x), in_place(out_gradient)};
    run(backward);
    EXPECT_TRUE(holds(backward.x_then_gradient, x_gradient));
    EXPECT_TRUE(holds(backward.gradient_then_out, out));
  }

  void check_every_curve(const Matrix& points) {
    for (const Curve& curve : kCurves) check(curve, points);
  }
};

TEST_P(ActivationTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) { check_every_curve(random(shape, 2)); });
}

TEST_P(ActivationTest, IsRightFromTinyToHuge) {
  std::vector<double> magnitudes = {0, 1e-20, 1e4, 6e4};
  for (int i = -400; i <= 400; ++i) magnitudes.push_back(std::pow(10, i / 100.0));
  check_every_curve(
      rounded(Matrix::row_of(magnitudes) * transposed(Matrix::row_of({1, -1})), type()));
}

TEST_P(ActivationTest, ClampsBothHalvesOfQuickGeglu) {
  const GluClamp clamp{.limit = 1.5, .offset = 1};
  const auto each = [](const Matrix& x, double (*function)(double)) {
    return Matrix(x.shape(), [&](int64_t i, int64_t j) { return Number{function(x(i, j).value)}; });
  };
  for_each_shape([&](Shape shape) {
    const Matrix first = random(shape, 2);
    const Matrix second = random(shape, 2);
    const Matrix gradient = random(shape);
    const Matrix below = each(first, [](double x) { return std::min(x, 1.5); });
    const Matrix gate = values(kQuickGegluCurve, below);
    const Matrix linear = each(second, [](double x) { return std::clamp(x, -1.5, 1.5); }) + 1;
    const Matrix first_passes = each(first, [](double x) { return x <= 1.5 ? 1.0 : 0.0; });
    const Matrix second_passes =
        each(second, [](double x) { return std::abs(x) <= 1.5 ? 1.0 : 0.0; });
    const Matrix both = side_by_side(first, second);

    const ActivationForward forward{Activation::kQuickGeglu, input(both), output(shape), clamp};
    run(forward);
    EXPECT_TRUE(holds(forward.out, gate * linear));
    const ActivationBackward backward{
        Activation::kQuickGeglu, in_place(both), in_place(gradient), {}, clamp};
    run(backward);
    EXPECT_TRUE(
        holds(backward.x_then_gradient,
              side_by_side(gradient * linear * derivatives(kQuickGegluCurve, below) * first_passes,
                           gradient * gate * second_passes)));
    EXPECT_TRUE(holds(backward.gradient_then_out, gate * linear));
  });
}

TEST_P(ActivationTest, SumsTheGradientThatItStoresForTheBias) {
  for_each_shape([&](Shape shape) {
    for (const auto& [kind, write] : {std::pair{Activation::kGeluTanh, Write::kAdd},
                                      {Activation::kSwiglu, Write::kOverwrite}}) {
      const Matrix x = random({shape.rows, shape.columns * inputs_per_output(kind)}, 2);
      const Matrix out_gradient = random(shape);
      const Matrix before = random({1, x.columns()});
      const ActivationBackward alone{kind, in_place(x), in_place(out_gradient)};
      run(alone);
      const Matrix x_gradient = read(alone.x_then_gradient);
      const ActivationBackward summing{kind, in_place(x), in_place(out_gradient),
                                       destination(write, before, kFloats)};
      run(summing);
      EXPECT_TRUE(holds(summing.x_then_gradient, x_gradient));
      EXPECT_TRUE(holds(summing.bias_gradient, before, column_sums(x_gradient)));
    }
  });
}

TEST_P(ActivationTest, KeepsNan) {
  for (const Curve& curve : kCurves) {
    const ActivationForward forward{
        curve.kind, input(Matrix({1, 19 * inputs_per_output(curve.kind)}, kNan)), output({1, 19})};
    run(forward);
    EXPECT_TRUE(holds(forward.out, Matrix({1, 19}, kNan))) << curve.name;
  }
}

RUN_IN_ALL_TYPES(ActivationTest);

}  // namespace
}  // namespace megalith
