#include "kernels/fp8.h"

#include "base/integers.h"
#include "harness.h"
#include "kernels/activation.h"
#include "kernels/gemm.h"
#include "kernels/norm.h"

namespace megalith {
namespace {

struct Format {
  DType type;
  int digits;
  double least;  ///< Above zero.
  double largest;
};

constexpr Format kFormats[] = {{DType::kE4M3, 4, 0x1p-9, 448}, {DType::kE5M2, 3, 0x1p-16, 57344}};
constexpr Shape kCastShapes[] = {{1, 16}, {17, 48}, {128, 128}, {131, 272}, {1030, 16}};

double nearest_in(const Format& format, double value) {
  int exponent = 0;
  std::frexp(value, &exponent);
  const double gap = std::max(std::ldexp(1, exponent - format.digits), format.least);
  return std::nearbyint(value / gap) * gap;
}

double scale_for(const Format& format, const Matrix& x) {
  double scale = 0x1p-100;
  for (int64_t i = 0; i < x.rows(); ++i) {
    for (int64_t j = 0; j < x.columns(); ++j) {
      while (std::abs(x(i, j).value) / scale > format.largest) scale *= 2;
    }
  }
  return scale;
}

class Fp8Test : public KernelTest {
 protected:
  Fp8Matrix fp8_output(const Format& format, Shape shape) {
    return {output(shape, {format.type}),
            output({shape.columns, round_up(shape.rows, 16)}, {format.type}),
            output({1, 1}, kFloats)};
  }

  void expect_cast_of(const Matrix& x, const Format& format, const Fp8Matrix& out) {
    const double scale = scale_for(format, x);
    const Matrix values(x.shape(), [&](int64_t i, int64_t j) {
      return Number{nearest_in(format, x(i, j).value / scale)};
    });
    EXPECT_TRUE(equals(out.scale, scale));
    EXPECT_TRUE(equals(out.values, values));
    EXPECT_TRUE(equals(out.transposed, transposed(values)));
  }

  void check_cast(const Matrix& x, const Format& format) {
    const ToFp8 cast{input(x), fp8_output(format, x.shape())};
    run(cast);
    expect_cast_of(x, format, cast.out);
  }

  /// From -3 to 3: both types hold them, and a tensor core's short sums of them are exact.
  Matrix small_integers(Shape shape) {
    const std::vector<int64_t> draws = random_indices(shape.size(), 7);
    return {shape, [&](int64_t i, int64_t j) {
              return Number{static_cast<double>(draws[i * shape.columns + j] - 3)};
            }};
  }
};

TEST_P(Fp8Test, CastsAnyShapeAndRange) {
  for (const Format& format : kFormats) {
    for (const Shape shape : kCastShapes) check_cast(random(shape), format);
    for (const double stddev : {1e-33, 1e-9, 1e30}) check_cast(random({5, 32}, stddev), format);
    check_cast(Matrix({3, 16}, 0.0), format);
  }
}

TEST_P(Fp8Test, RoundsEveryBf16NumberOfItsRange) {
  for (const Format& format : kFormats) {
    const int64_t top = to_bf16(static_cast<float>(format.largest));
    for (const int64_t first : {top, top + 1}) {
      const Matrix x({2, 4608}, [&](int64_t i, int64_t j) {
        return Number{from_bf16(i << 15 | (first - j))};
      });
      check_cast(x, format);
    }
  }
}

TEST_P(Fp8Test, WritesEitherCopyAlone) {
  const Matrix x = random({19, 32});
  ToFp8 first{input(x), fp8_output(kFormats[0], x.shape())};
  first.out.transposed = {};
  run(first);
  const ToFp8 second{input(x), fp8_output(kFormats[0], x.shape()).without_values()};
  run(second);
  expect_cast_of(x, kFormats[0], {first.out.values, second.out.transposed, second.out.scale});
}

TEST_P(Fp8Test, SpreadsWhatIsNotFinite) {
  for (const double bad : {kInfinity, -kInfinity, kNan}) {
    Matrix x = random({40, 32});
    x(37, 21) = {bad};
    const ToFp8 cast{input(x), fp8_output(kFormats[1], x.shape())};
    run(cast);
    EXPECT_TRUE(holds(cast.out.scale, kNan));
  }
}

TEST_P(Fp8Test, CastsANormAsIfItWereStored) {
  for (const Shape shape : kCastShapes) {
    for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
      const Matrix x = random(shape, 3, 1);
      const Matrix weight = random({1, shape.columns});
      const Matrix bias = random({1, shape.columns});
      const auto operands = [&] {
        return Norm{kind,
                    1e-5F,
                    input(x),
                    input(weight),
                    kind == NormKind::kLayer ? input(bias) : Tensor(),
                    {},
                    output({shape.rows, 2}, kFloats)};
      };
      Norm stored = operands();
      stored.out = output(shape);
      run(stored);
      const NormToFp8 fused{operands(), fp8_output(kFormats[0], shape)};
      run(fused);
      expect_cast_of(read(stored.out), kFormats[0], fused.out);
      EXPECT_TRUE(holds(fused.norm.statistics, read(stored.statistics)));
    }
  }
}

TEST_P(Fp8Test, CastsAnActivationAndItsGradientAsIfTheyWereStored) {
  using enum Activation;
  for (const Activation kind :
       {kGeluTanh, kGeluErf, kSquaredRelu, kSwiglu, kRelu, kGeglu, kQuickGeglu, kTanh}) {
    const GluClamp clamp{.limit = 1.5, .offset = 1};
    for (const Shape shape : {Shape{1, 16}, {131, 144}}) {
      const Matrix x = random({shape.rows, shape.columns * inputs_per_output(kind)}, 2);
      const Matrix gradient = random(shape, 1e-5);
      const ActivationForward stored{kind, input(x), output(shape), clamp};
      run(stored);
      const ActivationToFp8 fused{kind, input(x), fp8_output(kFormats[0], shape), clamp};
      run(fused);
      expect_cast_of(read(stored.out), kFormats[0], fused.out);

      const ActivationBackward stored_back{kind, in_place(x), in_place(gradient), {}, clamp};
      run(stored_back);
      const ActivationBackwardToFp8 fused_back{kind, in_place(x), in_place(gradient),
                                               fp8_output(kFormats[1], x.shape()), clamp};
      run(fused_back);
      expect_cast_of(read(stored_back.x_then_gradient), kFormats[1], fused_back.x_gradient);
    }
  }
}

TEST_P(Fp8Test, SumsColumns) {
  for (const Write write : kWrites) {
    for (const Shape shape : {Shape{16, 16}, {528, 48}}) {
      const Matrix x = small_integers(shape);
      const Matrix before = random({1, shape.columns});
      const SumFp8Columns sum{
          {.transposed = input(transposed(x), {DType::kE5M2}), .scale = input(0.25, kFloats)},
          destination(write, before, kFloats)};
      run(sum);
      EXPECT_TRUE(holds(sum.sums, before, column_sums(x) * 0.25));
    }
  }
}

TEST_P(Fp8Test, MultipliesAsALinearLayerDoes) {
  for (const auto& [m, n, k] : {std::tuple(1, 16, 16), {37, 48, 144}, {128, 144, 32}}) {
    const Matrix a = small_integers({m, k});
    const Matrix b = small_integers({n, k});
    const Matrix expected = matmul(a, transposed(b)) * 0.125;
    const Matrix addend = random({m, n});
    const Matrix bias = random({1, n});
    const auto multiply = [&](DType a_type, Gemm gemm) {
      gemm.a = input(a, {a_type});
      gemm.b = input(b, {DType::kE4M3});
      gemm.transpose_b = true;
      run(Fp8Gemm{gemm, input(4.0, kFloats), input(0x1p-5, kFloats)});
      return gemm.c;
    };
    const Gemm forward{.c = {output({m, n})}, .bias = input(bias), .residual = input(addend)};
    EXPECT_TRUE(holds(multiply(DType::kE4M3, forward).tensor, expected + bias + addend));
    EXPECT_TRUE(holds(multiply(DType::kE5M2, {.c = {output({m, n})}}).tensor, expected));
    for (const Write write : kWrites) {
      const Destination sum = multiply(DType::kE5M2, {.c = destination(write, addend, kFloats)});
      EXPECT_TRUE(holds(sum, addend, expected));
    }
  }
}

std::vector<Setting> settings_with_fp8() {
  std::vector<Setting> all = settings({DType::kBF16});
  std::erase_if(all, [](const Setting& setting) { return !setting.platform.has_fp8; });
  return all;
}

INSTANTIATE_TEST_SUITE_P(, Fp8Test, testing::ValuesIn(settings_with_fp8()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace megalith
