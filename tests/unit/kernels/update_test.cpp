#include "kernels/update.h"

#include <algorithm>
#include <cmath>

#include "harness.h"
#include "kernels/lamb.h"
#include "kernels/muon.h"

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
  Matrix random_floats(int64_t size, double stddev) {
    return rounded(random({1, size}) * (0.99 * stddev), DType::kF32);
  }

  State third_step(int64_t size, int64_t decayed, double gradient_stddev = 0.1) {
    State state{{.learning_rate = 0.01F,
                 .weight_decay = 0.1F,
                 .first_correction = static_cast<float>(1 / (1 - std::pow(kBeta1, 3))),
                 .second_correction = static_cast<float>(1 / (1 - std::pow(kBeta2, 3)))},
                decayed};
    state.gradient = random_floats(size, gradient_stddev);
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

  AdamUpdate run_adam(const State& state, bool has_l2_decay = false) {
    AdamUpdate adam{operands(state),
                    in_place(state.first_moment, kFloats),
                    in_place(state.second_moment, kFloats),
                    kBeta1,
                    kBeta2,
                    kEpsilon,
                    has_l2_decay};
    run(adam);
    return adam;
  }

  SgdUpdate run_sgd(const State& state) {
    SgdUpdate sgd{operands(state), in_place(state.first_moment, kFloats), kMomentum};
    run(sgd);
    return sgd;
  }

  LionUpdate run_lion(const State& state) {
    LionUpdate lion{operands(state), in_place(state.first_moment, kFloats), kBeta1, kBeta2};
    run(lion);
    return lion;
  }

  AdagradUpdate run_adagrad(const State& state) {
    AdagradUpdate adagrad{operands(state), in_place(state.second_moment, kFloats), kEpsilon};
    run(adagrad);
    return adagrad;
  }

  MuonMomentum run_muon_momentum(const State& state, bool is_nesterov) {
    MuonMomentum muon{operands(state), in_place(state.first_moment, kFloats),
                      in_place(Matrix(state.weights.shape(), kUnwritten)), kBeta1, is_nesterov};
    run(muon);
    return muon;
  }

  LambOperands lamb_operands(const State& state, bool is_inside) {
    return {operands(state), in_place(state.first_moment, kFloats),
            in_place(state.second_moment, kFloats), kEpsilon, is_inside};
  }

  void expect_weights(const UpdateOperands& updated, const Matrix& weights) {
    EXPECT_TRUE(holds(updated.master, weights));
    if (updated.rounded) {
      EXPECT_TRUE(holds(updated.rounded, read(updated.master)));
    }
  }

  void check_adam(const State& state, bool has_l2_decay = false) {
    const UpdateScalars& scalars = state.scalars;
    const Matrix pull = state.decay() * state.weights;
    const Matrix g = has_l2_decay ? state.clipped_gradient() + pull : state.clipped_gradient();
    const Matrix m = kBeta1 * state.first_moment + (1 - kBeta1) * g;
    const Matrix v = kBeta2 * state.second_moment + (1 - kBeta2) * g * g;
    const Matrix step =
        m * scalars.first_correction / (sqrt(v * scalars.second_correction) + kEpsilon);
    const AdamUpdate adam = run_adam(state, has_l2_decay);
    EXPECT_TRUE(holds(adam.first_moment, m));
    EXPECT_TRUE(holds(adam.second_moment, v));
    expect_weights(adam.operands,
                   state.weights - scalars.learning_rate * (has_l2_decay ? step : step + pull));
  }

  void check_sgd(const State& state) {
    const Matrix velocity =
        kMomentum * state.first_moment + state.clipped_gradient() + state.decay() * state.weights;
    const SgdUpdate sgd = run_sgd(state);
    EXPECT_TRUE(holds(sgd.velocity, velocity));
    expect_weights(sgd.operands, state.weights - state.scalars.learning_rate * velocity);
  }

  void check_lion(const State& state) {
    const Matrix g = state.clipped_gradient();
    const Matrix blend = kBeta1 * state.first_moment + (1 - kBeta1) * g;
    const Matrix sign(g.shape(), [&](int64_t, int64_t j) {
      const auto [value, error] = blend(0, j);
      return Number{value == 0 ? 0 : std::copysign(1.0, value), std::abs(value) < error ? 2.0 : 0};
    });
    const LionUpdate lion = run_lion(state);
    EXPECT_TRUE(holds(lion.first_moment, kBeta2 * state.first_moment + (1 - kBeta2) * g));
    expect_weights(lion.operands, state.weights - state.scalars.learning_rate *
                                                      (sign + state.decay() * state.weights));
  }

  void check_adagrad(const State& state) {
    const Matrix g = state.clipped_gradient() + state.decay() * state.weights;
    const Matrix v = state.second_moment + g * g;
    const AdagradUpdate adagrad = run_adagrad(state);
    EXPECT_TRUE(holds(adagrad.second_moment, v));
    expect_weights(adagrad.operands,
                   state.weights - state.scalars.learning_rate * g / (sqrt(v) + kEpsilon));
  }

  void check_muon(const State& state, bool is_nesterov) {
    const Matrix g = (1 - kBeta1) * state.clipped_gradient();
    const Matrix m = kBeta1 * state.first_moment + g;
    const MuonMomentum momentum = run_muon_momentum(state, is_nesterov);
    EXPECT_TRUE(holds(momentum.first_moment, m));
    EXPECT_TRUE(holds(momentum.direction, is_nesterov ? kBeta1 * m + g : m));

    const Matrix direction = random(m.shape());
    const MuonUpdate muon{operands(state), input(direction)};
    run(muon);
    expect_weights(muon.operands, state.weights - state.scalars.learning_rate *
                                                      (direction + state.decay() * state.weights));
  }

  static Matrix lamb_direction(const State& state, const Matrix& m, const Matrix& v,
                               bool is_inside) {
    return m / (is_inside ? sqrt(v + kEpsilon) : sqrt(v) + kEpsilon) +
           state.decay() * state.weights;
  }

  void check_lamb_moments(const State& state, bool is_inside) {
    const Matrix g = state.clipped_gradient();
    const Matrix m = kBeta1 * state.first_moment + (1 - kBeta1) * g;
    const Matrix v = kBeta2 * state.second_moment + (1 - kBeta2) * g * g;
    const Matrix u = lamb_direction(state, m, v, is_inside);
    const Matrix before = Matrix::row_of({0.5, 2});
    const LambMoments lamb{lamb_operands(state, is_inside), kBeta1, kBeta2,
                           in_place(before, {DType::kF64}),
                           is_inside ? output(u.shape(), kFloats) : Tensor()};
    run(lamb);
    EXPECT_TRUE(!lamb.direction || holds(lamb.direction, u));
    EXPECT_TRUE(holds(lamb.operands.first_moment, m));
    EXPECT_TRUE(holds(lamb.operands.second_moment, v));
    EXPECT_TRUE(holds(lamb.operands.update.master, state.weights));
    EXPECT_TRUE(
        holds(lamb.squared_norms,
              before + side_by_side(row_sums(state.weights * state.weights), row_sums(u * u))));
  }

  LambUpdate run_lamb(const State& state, const std::vector<double>& norms, bool is_inside) {
    LambUpdate lamb{
        lamb_operands(state, is_inside), input(Matrix::row_of(norms), {DType::kF64}), {0.125F, 4}};
    run(lamb);
    return lamb;
  }

  void check_lamb(const State& state, const std::vector<double>& norms, double trust,
                  bool is_inside) {
    const UpdateScalars& scalars = state.scalars;
    const Matrix step = Matrix(trust) * scalars.learning_rate * scalars.first_correction /
                        sqrt(Matrix(scalars.second_correction));
    const Matrix u = lamb_direction(state, state.first_moment, state.second_moment, is_inside);
    expect_weights(run_lamb(state, norms, is_inside).operands.update, state.weights - step * u);
  }

  void check(const State& state) {
    check_adam(state);
    check_adam(state, true);
    check_lion(state);
    check_adagrad(state);
    check_muon(state, state.decayed % 2 == 0);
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
  expect_weights(run_lion(state).operands, expected);
}

TEST_P(UpdateTest, ANormThatIsNotFiniteChangesNothing) {
  State state = third_step(2049, 2049);
  for (const double norm : {kInfinity, -kInfinity, kNan}) {
    state.squared_norm = norm;
    const AdamUpdate adam = run_adam(state);
    const SgdUpdate sgd = run_sgd(state);
    EXPECT_TRUE(holds(adam.first_moment, state.first_moment));
    EXPECT_TRUE(holds(adam.second_moment, state.second_moment));
    EXPECT_TRUE(holds(sgd.velocity, state.first_moment));
    const LionUpdate lion = run_lion(state);
    const AdagradUpdate adagrad = run_adagrad(state);
    EXPECT_TRUE(holds(lion.first_moment, state.first_moment));
    EXPECT_TRUE(holds(adagrad.second_moment, state.second_moment));
    EXPECT_TRUE(holds(run_muon_momentum(state, true).first_moment, state.first_moment));
    const MuonUpdate muon{operands(state), input(random(state.weights.shape()))};
    run(muon);
    const LambMoments moments{lamb_operands(state, false), kBeta1, kBeta2};
    run(moments);
    EXPECT_TRUE(holds(moments.operands.first_moment, state.first_moment));
    EXPECT_TRUE(holds(moments.operands.second_moment, state.second_moment));
    for (const UpdateOperands& skipped :
         {adam.operands, sgd.operands, lion.operands, adagrad.operands, muon.operands,
          run_lamb(state, {1, 1}, false).operands.update}) {
      EXPECT_TRUE(holds(skipped.master, state.weights));
      if (skipped.rounded) {
        EXPECT_TRUE(holds(skipped.rounded, Matrix(state.weights.shape(), kUnwritten)));
      }
    }
  }
}

TEST_P(UpdateTest, LambAddsToTheNormsOfItsTensor) {
  for_each_alignment([&] {
    for (const int64_t size : {1, 17, 2049}) {
      check_lamb_moments(third_step(size, size), false);
      check_lamb_moments(third_step(size, 0), true);
    }
  });
  State scaled = third_step(40'001, 40'001, 1024);
  scaled.scalars.loss_scale = 1024;
  scaled.scalars.clip = 20;
  check_lamb_moments(scaled, false);
}

TEST_P(UpdateTest, LambClampsItsTrustRatioWhichIsOneIfANormIsZero) {
  for_each_alignment([&] {
    check_lamb(third_step(2049, 2049), {9, 4}, 1.5, false);
    check_lamb(third_step(17, 0), {1, 1e4}, 0.125, true);
    check_lamb(third_step(17, 17), {1e4, 1}, 4, true);
    check_lamb(third_step(1, 0), {0, 4}, 1, false);
    check_lamb(third_step(1, 1), {4, 0}, 1, false);
  });
}

RUN_IN_ALL_TYPES(UpdateTest);

using NewtonSchulzTest = KernelTest;

TEST_P(NewtonSchulzTest, DividesByTheNorm) {
  for_each_alignment([&] {
    for (const double norm : {3.0, 0.0}) {
      const Matrix x = random({5, 37}, norm > 0 ? 1 : 1e-3);
      const DivideByNorm divide{in_place(x), input(norm * norm, {DType::kF64})};
      run(divide);
      EXPECT_TRUE(holds(divide.x, x / (norm + DivideByNorm::kEpsilon)));
    }
  });
}

TEST_P(NewtonSchulzTest, ThePolynomialsConstantIsOnTheDiagonal) {
  for_each_alignment([&] {
    for (const int64_t side : {1, 16, 37}) {
      const Matrix x = random({side, side});
      const Matrix square = random(x.shape());
      const Matrix identity(x.shape(),
                            [](int64_t i, int64_t j) { return Number{i == j ? 1.0 : 0}; });
      const MatrixPolynomial polynomial{in_place(x), input(square, kFloats), 3.5F, -4.75F, 2};
      run(polynomial);
      EXPECT_TRUE(holds(polynomial.x, 3.5 * identity - 4.75 * x + 2 * square));
    }
  });
}

RUN_IN_ALL_TYPES(NewtonSchulzTest);

}  // namespace
}  // namespace megalith
