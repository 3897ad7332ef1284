#include "kernels/bf16_adam.h"

#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

TEST(StochasticRounding, IsExactlyUnbiasedOverAllDraws) {
  for (const float value : {1.0F, 1.0001F, -0.0312345F, 1.9999999F, 3.3e-30F, 0.0F}) {
    double sum = 0;
    for (uint32_t draw = 0; draw < 0x10000; ++draw) {
      const float result = round_stochastically(value, 0xabcd0000 | draw);
      ASSERT_EQ(from_bf16(to_bf16(result)), result);
      ASSERT_LE(std::abs(result - value), std::abs(value) * 0x1p-7F);
      sum += result;
    }
    EXPECT_EQ(sum / 0x10000, value);
  }
  EXPECT_EQ(round_stochastically(-INFINITY, 0xffff), -INFINITY);
  EXPECT_TRUE(std::isnan(round_stochastically(NAN, 0xffff)));
}

class Bf16AdamTest : public KernelTest {
 protected:
  /// All that an update starts from.
  struct Before {
    Matrix gradient;
    Matrix weights;
    Matrix mean;
    Matrix mean_square;

    Before slice(const Box& box) const {
      return {gradient.slice(box), weights.slice(box), mean.slice(box), mean_square.slice(box)};
    }
  };

  Before random_start(Shape shape) {
    const Matrix root = random(shape, 0.05);
    return {random(shape, 0.4), random(shape, 0.02), random(shape, 0.03),
            rounded(root * root, DType::kBF16)};
  }

  /// The gradient is four times too large, and is then clipped to a half.
  Bf16AdamUpdate update_of(const Before& before, double squared_norm = 64) {
    return {.scalars = input_bytes(&scalars_, DType::kU8, {1, sizeof scalars_}),
            .squared_norm = input(squared_norm, {DType::kF64}),
            .gradient = input(before.gradient, kFloats),
            .weights = in_place(before.weights),
            .first_moment = in_place(before.mean),
            .second_moment = in_place(before.mean_square),
            .beta1 = 0.9,
            .beta2 = 0.999,
            .epsilon = 1e-8F,
            .stream = {7},
            .first = (int64_t{1} << 33) + 1,
            .row_step = before.weights.columns()};
  }

  void expect_a_neighbour(const Tensor& tensor, Matrix exact) {
    const Matrix found = read(tensor);
    for (int64_t i = 0; i < exact.rows(); ++i) {
      for (int64_t j = 0; j < exact.columns(); ++j) {
        const auto [value, error] = exact(i, j);
        const double gap = std::ldexp(1.0, std::ilogb(std::abs(value) + error) - 7);
        ASSERT_NEAR(found(i, j).value, value, gap + error) << "at " << i << ", " << j;
      }
    }
  }

  UpdateScalars scalars_{.learning_rate = 0.01F,
                         .weight_decay = 3,
                         .first_correction = 2,
                         .second_correction = 5,
                         .loss_scale = 4,
                         .clip = 1,
                         .number = 3};
};

TEST_P(Bf16AdamTest, GivesANeighbourOfAdamsResult) {
  for_each_alignment([&] {
    for (const Shape shape : {Shape{1, 1}, Shape{5, 27}, Shape{2, 4104}}) {
      for (const auto& [decays, has_l2_decay] :
           {std::pair{false, true}, {true, false}, {true, true}}) {
        const Before before = random_start(shape);
        Bf16AdamUpdate update = update_of(before);
        update.decays = decays;
        update.has_l2_decay = has_l2_decay;
        run(update);
        const Matrix pull = before.weights * (decays ? 3 : 0);
        const Matrix g = before.gradient / 4 / (2 + 1e-6) + (has_l2_decay ? pull : Matrix(0));
        const Matrix m = before.mean * 0.9 + g * 0.1;
        const Matrix v = before.mean_square * 0.999 + g * g * 0.001;
        const Matrix step = m * 2 / (sqrt(v * 5) + 1e-8) + (has_l2_decay ? Matrix(0) : pull);
        expect_a_neighbour(update.first_moment, m);
        expect_a_neighbour(update.second_moment, v);
        expect_a_neighbour(update.weights, before.weights - step * 0.01);
      }
    }
  });
}

TEST_P(Bf16AdamTest, KeepsStepsThatRoundingToTheNearestWouldLose) {
  constexpr Shape kShape = {1, 40'000};
  scalars_ = {.learning_rate = 3e-4F};
  Bf16AdamUpdate update = update_of({{kShape, 0}, {kShape, 1.5}, {kShape, 1.5}, {kShape, 1.5}});
  update.beta1 = 0.9995;
  run(update);
  const double m = 1.5 * 0.9995;
  const double v = 1.5 * 0.999;
  const Matrix errors[] = {read(update.weights) - (1.5 - 3e-4 * m / std::sqrt(v)),
                           read(update.first_moment) - m, read(update.second_moment) - v};
  // Four standard errors. An error's standard deviation is at most half a bf16 step.
  constexpr double kStddev = 0x1p-8;
  const double bound = 4 / std::sqrt(kShape.columns);
  for (int i = 0; i < 3; ++i) {
    EXPECT_NEAR(row_means(errors[i])(0, 0).value, 0, bound * kStddev);
    const double covariance = row_means(errors[i] * errors[(i + 1) % 3])(0, 0).value;
    EXPECT_NEAR(covariance, 0, bound * kStddev * kStddev);
  }
}

TEST_P(Bf16AdamTest, RoundsByThePlaceInTheWholeTensorTheStreamAndTheStep) {
  const Before before = random_start({9, 53});
  const Bf16AdamUpdate whole = update_of(before);
  run(whole);
  const Matrix expected = read(whole.weights);
  for (const Box& box : {Box{2, 5, {4, 19}}, Box{8, 1, {1, 52}}}) {
    Bf16AdamUpdate part = update_of(before.slice(box));
    part.first += box.row * 53 + box.column;
    part.row_step = 53;
    run(part);
    EXPECT_TRUE(holds(part.weights, expected.slice(box)));
  }
  Bf16AdamUpdate other = update_of(before);
  ++other.stream.key;
  run(other);
  EXPECT_FALSE(holds(other.weights, expected));
  ++scalars_.number;
  const Bf16AdamUpdate later = update_of(before);
  run(later);
  EXPECT_FALSE(holds(later.weights, expected));
}

TEST_P(Bf16AdamTest, ChangesNothingUnlessTheNormIsFinite) {
  const Before before = random_start({3, 11});
  for (const double squared_norm : {kInfinity, -kInfinity, kNan}) {
    const Bf16AdamUpdate update = update_of(before, squared_norm);
    run(update);
    EXPECT_TRUE(holds(update.weights, before.weights));
    EXPECT_TRUE(holds(update.first_moment, before.mean));
    EXPECT_TRUE(holds(update.second_moment, before.mean_square));
  }
}

RUN_IN_TYPES(Bf16AdamTest, DType::kBF16);

}  // namespace
}  // namespace megalith
