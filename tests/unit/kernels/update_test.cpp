#include "kernels/update.h"

#include <algorithm>
#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

constexpr double kBeta1 = 0.9;
constexpr double kBeta2 = 0.9999;  // 1 - beta2 is wrong in the fourth digit if taken in fp32.
constexpr float kEpsilon = 1e-8F;
constexpr float kMomentum = 0.9F;

/// All that an update starts from. SGD's velocity is the first moment.
struct State {
  UpdateScalars scalars;
  int64_t decayed = 0;
  double squared_norm = 0;
  Matrix gradient;
  Matrix weights;
  Matrix first_moment;
  Matrix second_moment;

  Matrix clipped_gradient() const {
    const double norm = std::sqrt(squared_norm) / scalars.loss_scale;
    const double clipping = scalars.clip > 0 ? std::min(1.0, scalars.clip / (norm + 1e-6)) : 1;
    return gradient / scalars.loss_scale * clipping;
  }

  Matrix decay() const {
    return {weights.shape(),
            [&](int64_t, int64_t j) { return Number{j < decayed ? scalars.weight_decay : 0}; }};
  }
};

class UpdateTest : public KernelTest {
 protected:
  /// Numbers with all the digits of fp32, whatever the test's type.
  Matrix random_floats(int64_t size, double deviation) {
    return rounded(random({1, size}) * (0.99 * deviation), DType::kF32);
  }

  State third_step(int64_t size, int64_t decayed, double gradient_deviation = 0.1) {
    State state{{.learning_rate = 0.01F,
                 .weight_decay = 0.1F,
                 .first_correction = static_cast<float>(1 / (1 - std::pow(kBeta1, 3))),
                 .second_correction = static_cast<float>(1 / (1 - std::pow(kBeta2, 3)))},
                decayed};
    state.gradient = random_floats(size, gradient_deviation);
    state.squared_norm = row_sums(state.gradient * state.gradient)(0, 0).value;
    state.weights = random_floats(size, 0.02);
    state.first_moment = random_floats(size, 0.03);
    const Matrix root = random_floats(size, 0.002);
    state.second_moment = rounded(root * root, DType::kF32);
    return state;
  }

  UpdateOperands operands(const State& state) {
    return {input_bytes(&state.scalars, DType::kU8, {1, sizeof state.scalars}),
            input(state.squared_norm, {DType::kF64}),
            input(state.gradient, kFloats),
            in_place(state.weights, kFloats),
            type() == DType::kF32 ? Tensor() : in_place(Matrix(state.weights.shape(), kUnwritten)),
            state.decayed};
  }

  AdamUpdate run_adam(const State& state) {
    AdamUpdate adam{operands(state),
                    in_place(state.first_moment, kFloats),
                    in_place(state.second_moment, kFloats),
                    kBeta1,
                    kBeta2,
                    kEpsilon};
    run(adam);
    return adam;
  }

  SgdUpdate run_sgd(const State& state) {
    SgdUpdate sgd{operands(state), in_place(state.first_moment, kFloats), kMomentum};
    run(sgd);
    return sgd;
  }

  void expect_weights(const UpdateOperands& updated, const Matrix& weights) {
    EXPECT_TRUE(holds(updated.master, weights));
    if (updated.rounded) {
      EXPECT_TRUE(holds(updated.rounded, read(updated.master)));
    }
  }

  void check_adam(const State& state) {
    const UpdateScalars& scalars = state.scalars;
    const Matrix g = state.clipped_gradient();
    const Matrix m = kBeta1 * state.first_moment + (1 - kBeta1) * g;
    const Matrix v = kBeta2 * state.second_moment + (1 - kBeta2) * g * g;
    const Matrix step =
        m * scalars.first_correction / (sqrt(v * scalars.second_correction) + kEpsilon);
    const AdamUpdate adam = run_adam(state);
    EXPECT_TRUE(holds(adam.first_moment, m));
    EXPECT_TRUE(holds(adam.second_moment, v));
    expect_weights(adam.operands,
                   state.weights - scalars.learning_rate * (step + state.decay() * state.weights));
  }

  void check_sgd(const State& state) {
    const Matrix velocity =
        kMomentum * state.first_moment + state.clipped_gradient() + state.decay() * state.weights;
    const SgdUpdate sgd = run_sgd(state);
    EXPECT_TRUE(holds(sgd.velocity, velocity));
    expect_weights(sgd.operands, state.weights - state.scalars.learning_rate * velocity);
  }

  void check(const State& state) {
    check_adam(state);
    check_sgd(state);
  }

  static constexpr double kUnwritten = 77;
};

TEST_P(UpdateTest, DecaysOnlyTheLeadingElements) {
  for_each_alignment([&] {
    for (const auto& [size, decayed] :
         {std::pair{1, 0}, {1, 1}, {17, 16}, {127, 0}, {127, 127}, {2048, 1024}, {2049, 1001}}) {
      SCOPED_TRACE(testing::Message() << decayed << " of " << size << " decay");
      check(third_step(size, decayed));
    }
  });
  check(third_step(70'001, 66'001));
}

TEST_P(UpdateTest, UnscalesAndThenClips) {
  for (const float loss_scale : {1.0F, 65536.0F}) {
    // The norm is about 1.1 once it is unscaled.
    State state = third_step(127, 100, 0.1 * loss_scale);
    state.scalars.loss_scale = loss_scale;
    for (const float clip : {0.0F, 0.25F, 10.0F}) {
      SCOPED_TRACE(testing::Message() << "loss scale " << loss_scale << ", clip " << clip);
      state.scalars.clip = clip;
      check(state);
    }
  }
}

TEST_P(UpdateTest, EpsilonIsOutsideTheRoot) {
  State state = third_step(127, 100, kEpsilon);
  state.first_moment = state.second_moment = Matrix(state.weights.shape(), 0.0);
  check_adam(state);
}

TEST_P(UpdateTest, AZeroGradientLeavesOnlyTheDecay) {
  State state = third_step(127, 100, 0);
  state.scalars.clip = 1;
  state.first_moment = state.second_moment = state.gradient;
  Matrix expected = state.weights;
  expected.paste(0, 0, state.weights.column_range(0, 100) * (1 - 0.01 * 0.1));
  expect_weights(run_adam(state).operands, expected);
  expect_weights(run_sgd(state).operands, expected);
}

TEST_P(UpdateTest, ANormThatIsNotFiniteChangesNothing) {
  State state = third_step(2049, 1001);
  for (const double norm : {kInfinity, kNan}) {
    state.squared_norm = norm;
    const AdamUpdate adam = run_adam(state);
    const SgdUpdate sgd = run_sgd(state);
    EXPECT_TRUE(holds(adam.first_moment, state.first_moment));
    EXPECT_TRUE(holds(adam.second_moment, state.second_moment));
    EXPECT_TRUE(holds(sgd.velocity, state.first_moment));
    for (const UpdateOperands& skipped : {adam.operands, sgd.operands}) {
      EXPECT_TRUE(holds(skipped.master, state.weights));
      if (skipped.rounded) {
        EXPECT_TRUE(holds(skipped.rounded, Matrix(state.weights.shape(), kUnwritten)));
      }
    }
  }
}

RUN_IN_ALL_TYPES(UpdateTest);

}  // namespace
}  // namespace megalith
