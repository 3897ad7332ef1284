#include "kernels/norm.h"

#include "harness.h"

namespace megalith {
namespace {

constexpr float kNormEpsilon = 1e-5F;

struct Statistics {
  Matrix mean;
  Matrix scale;

  Statistics(NormKind kind, const Matrix& x)
      : mean(kind == NormKind::kLayer ? row_means(x) : Matrix({x.rows(), 1}, 0.0)),
        scale(1 / sqrt(row_means((x - mean) * (x - mean)) + kNormEpsilon)) {}
};

class NormTest : public KernelTest {
 protected:
  void check_forward(NormKind kind, const Matrix& x, float offset = 0) {
    const Matrix weight = random({1, x.columns()});
    const Matrix bias = random(weight.shape());
    const auto [mean, scale] = Statistics(kind, x);
    const Matrix unbiased = (x - mean) * scale * (weight + offset);
    for (const bool biased : {false, true}) {
      const Norm norm{kind,
                      kNormEpsilon,
                      input(x),
                      input(weight),
                      biased ? input(bias) : Tensor(),
                      output(x.shape()),
                      output({x.rows(), 2}, kFloats),
                      offset};
      run(norm);
      EXPECT_TRUE(holds(norm.out, biased ? unbiased + bias : unbiased));
      EXPECT_TRUE(holds(norm.statistics, side_by_side(mean, scale)));
    }
  }

  void check_backward(NormKind kind, const Matrix& x, float offset = 0) {
    const Matrix weight = random({1, x.columns()});
    const Matrix out_gradient = random(x.shape());
    const Statistics statistics(kind, x);
    const Matrix mean = rounded(statistics.mean, DType::kF32);
    const Matrix scale = rounded(statistics.scale, DType::kF32);

    const Matrix normed = (x - mean) * scale;
    const Matrix pull = out_gradient * (weight + offset);
    const Matrix centred = kind == NormKind::kLayer ? pull - row_means(pull) : pull;
    const Matrix x_gradient = (centred - normed * row_means(pull * normed)) * scale;
    const Matrix weight_gradient = column_sums(out_gradient * normed);

    const Matrix x_before = random(x.shape());
    const Matrix row_before = random(weight.shape());
    // Each destination has its own mode, so no two go together throughout.
    using enum Write;
    const std::vector<Write> cases[] = {
        {kOverwrite, kOverwrite, kAdd}, {kAdd, kOverwrite, kOverwrite}, {kOverwrite, kAdd}};
    for (const std::vector<Write>& writes : cases) {
      NormBackward backward{kind,
                            input(x),
                            input(weight),
                            input(side_by_side(mean, scale), kFloats),
                            input(out_gradient),
                            destination(writes[0], x_before, plain()),
                            destination(writes[1], row_before, kFloats)};
      backward.weight_offset = offset;
      const bool biased = writes.size() > 2;
      if (biased) backward.bias_gradient = destination(writes[2], row_before, kFloats);
      run(backward);
      EXPECT_TRUE(holds(backward.x_gradient, x_before, x_gradient));
      EXPECT_TRUE(holds(backward.weight_gradient, row_before, weight_gradient));
      if (biased) {
        EXPECT_TRUE(holds(backward.bias_gradient, row_before, column_sums(out_gradient)));
      }
    }
  }

  void check(NormKind kind, const Matrix& x) {
    SCOPED_TRACE(kind == NormKind::kLayer ? "LayerNorm" : "RMSNorm");
    check_forward(kind, x);
    check_backward(kind, x);
  }

  void check_both_kinds(const Matrix& x) {
    check(NormKind::kLayer, x);
    check(NormKind::kRms, x);
  }
};

TEST_P(NormTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) { check_both_kinds(random(shape, 2, 0.5)); });
}

TEST_P(NormTest, TakesRowsOnBothSidesOfWhatAGpusBlockHolds) {
  check_backward(NormKind::kRms, random({2, 8192}, 2, 0.5));
  check_backward(NormKind::kLayer, random({3, 8195}, 2, 0.5));
}

TEST_P(NormTest, AddsTheOffsetToTheWeight) {
  for (const NormKind kind : {NormKind::kLayer, NormKind::kRms}) {
    check_forward(kind, random({5, 101}, 2, 0.5), 1);
    check_backward(kind, random({5, 101}, 2, 0.5), 1);
  }
  check_backward(NormKind::kRms, random({2, 8195}, 2, 0.5), 1);
}

TEST_P(NormTest, ALargeMeanDoesNotSwampTheVariance) { check_both_kinds(random({5, 96}, 2, 1000)); }

TEST_P(NormTest, SquaresBeyondFp16AreSummedInFp32) { check_both_kinds(random({5, 96}, 1e4)); }

TEST_P(NormTest, EpsilonIsInsideTheRoot) {
  check_both_kinds(random({5, 96}, 3e-3));
  check_both_kinds(Matrix({2, 7}, 0.0));
}

RUN_IN_ALL_TYPES(NormTest);

}  // namespace
}  // namespace megalith
