#include "kernels/dropout.h"

#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

constexpr RandomStream kMaskStream = {0xfeedfacecafebeef};
constexpr int64_t kFirstSample = 5'000'000'000;  // Beyond 32 bits.
constexpr int64_t kSampleLength = 13;

/// Of `count` tokens from token `first` on, in samples that follow each other.
std::vector<int64_t> origins_of(int64_t first, int64_t count) {
  std::vector<int64_t> origins;
  for (int64_t token = first; token < first + count; ++token) {
    origins.insert(origins.end(), {kFirstSample + token / kSampleLength, token % kSampleLength});
  }
  return origins;
}

Matrix factors(float probability, const std::vector<int64_t>& origins, Shape shape) {
  const DropoutDraw draw({probability, kMaskStream});
  float group[DropoutDraw::kGroup];
  return {shape, [&](int64_t token, int64_t feature) {
            const auto [number, member] = std::div(feature, int64_t{DropoutDraw::kGroup});
            if (member == 0)
              draw.factors(origins[2 * token], origins[2 * token + 1], 0, number, group);
            return Number{group[member]};
          }};
}

class DropoutTest : public KernelTest {
 protected:
  Tensor drop(const Matrix& x, int64_t first_token, float probability,
              RandomStream stream = kMaskStream) {
    const Dropout dropout{{probability, stream, indices(origins_of(first_token, x.rows()), 2)},
                          input(x),
                          {},
                          output(x.shape())};
    run(dropout);
    return dropout.out;
  }

  /// 1 where an element survives, and 0 elsewhere.
  Matrix survivors(Shape shape, int64_t first_token, float probability,
                   RandomStream stream = kMaskStream) {
    const double scale = rounded(1 / (1 - probability), type());
    return read(drop(Matrix(shape, 1.0), first_token, probability, stream)) / scale;
  }

  static void expect_rate(const Matrix& events, double rate) {
    const auto count = static_cast<double>(events.shape().size());
    EXPECT_NEAR(column_sums(row_sums(events))(0, 0).value / count, rate,
                4 * std::sqrt(rate * (1 - rate) / count));
  }
};

TEST_P(DropoutTest, AppliesTheMaskAndAddsTheResidual) {
  constexpr float kProbability = 0.3F;
  for_each_shape([&](Shape shape) {
    const std::vector<int64_t> origins = origins_of(4, shape.rows);
    const Matrix x = random(shape);
    const Matrix residual = random(shape);
    const Matrix dropped = x * factors(kProbability, origins, shape);
    EXPECT_TRUE(holds(drop(x, 4, kProbability), dropped));

    const Tensor both = in_place(x);
    run(Dropout{{kProbability, kMaskStream, indices(origins, 2)}, both, input(residual), both});
    EXPECT_TRUE(holds(both, dropped + residual));
  });
}

TEST_P(DropoutTest, SumsTheResultThatItStoresForTheBias) {
  const Matrix x = random({131, 269});
  const Matrix before = random({1, x.columns()});
  const Matrix dropped = read(drop(x, 0, 0.3F));
  for (const Write write : kWrites) {
    const Dropout dropout{.mask = {0.3F, kMaskStream, indices(origins_of(0, x.rows()), 2)},
                          .x = input(x),
                          .out = output(x.shape()),
                          .bias_gradient = destination(write, before, kFloats)};
    run(dropout);
    EXPECT_TRUE(holds(dropout.out, dropped));
    EXPECT_TRUE(holds(dropout.bias_gradient, before, column_sums(dropped)));
  }
}

TEST_P(DropoutTest, DropsAtItsRate) {
  for (const float probability : {0.01F, 0.1F, 0.9F}) {
    expect_rate(survivors({127, 400}, 0, probability), 1 - probability);
  }
}

TEST_P(DropoutTest, StreamsSamplesPositionsAndFeaturesAreIndependent) {
  const Shape shape = {52, 400};
  const Matrix kept = survivors(shape, 0, 0.5F);
  expect_rate(kept * survivors(shape, 0, 0.5F, {kMaskStream.key + 1}), 0.25);
  expect_rate(kept * survivors(shape, kSampleLength, 0.5F), 0.25);
  expect_rate(kept * survivors(shape, 1, 0.5F), 0.25);
  for (const int64_t distance : {1, 2, 8}) {
    expect_rate(kept.column_range(0, 390) * kept.column_range(distance, 390), 0.25);
  }
}

TEST_P(DropoutTest, BatchingChangesNothing) {
  const Matrix x = random({40, 99});
  const Matrix whole = read(drop(x, 0, 0.3F));
  for (const auto& [first, count] : {std::pair{0, 13}, {13, 26}, {7, 1}, {20, 20}}) {
    EXPECT_TRUE(holds(drop(x.row_range(first, count), first, 0.3F), whole.row_range(first, count)));
  }
}

TEST(DropoutDrawTest, NumbersHeadsFromTheMasksFirst) {
  const auto draw = [](int64_t first_head, int64_t head) {
    std::vector<float> out(64);
    const DropoutDraw from({0.5F, kMaskStream, {}, first_head});
    for (int64_t group = 0; group < 8; ++group) {
      from.factors(kFirstSample, 3, head, group, &out[group * DropoutDraw::kGroup]);
    }
    return out;
  };
  EXPECT_EQ(draw(3, 1), draw(0, 4));
  EXPECT_NE(draw(3, 1), draw(0, 1));
}

RUN_IN_ALL_TYPES(DropoutTest);

}  // namespace
}  // namespace megalith
