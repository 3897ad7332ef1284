#include "kernels/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

constexpr int64_t kNoLabel = -1;
constexpr float kWeight = 0.37F;

class CrossEntropyTest : public KernelTest {
 protected:
  /// Labels at both ends of the classes and between them, and some rows without one.
  std::vector<int64_t> mixed_labels(Shape shape) {
    std::vector<int64_t> labels = random_indices(shape.rows, shape.columns);
    labels.front() = 0;
    labels.back() = shape.columns - 1;
    for (int64_t token = 1; token < shape.rows - 1; token += 5) labels[token] = -token;
    return labels;
  }

  static Matrix with_junk(const Matrix& logits, int64_t padding) {
    if (padding == 0) return logits;
    return side_by_side(logits, {{logits.rows(), padding}, [](int64_t i, int64_t j) {
                                   constexpr double kJunk[] = {kNan, 6e4, kInfinity, -kInfinity};
                                   return Number{kJunk[(i + j) % 4]};
                                 }});
  }

  /// The losses, and the gradient of their weighted sum.
  static std::pair<Matrix, Matrix> reference(const Matrix& logits,
                                             const std::vector<int64_t>& labels, int64_t padding,
                                             float weight) {
    const auto [tokens, classes] = logits.shape();
    const Matrix lse = row_log_sum_exp(logits);
    const Matrix probabilities = exp(logits - lse);
    Matrix losses({tokens, 1}, 0.0);
    Matrix gradient({tokens, classes + padding}, 0.0);
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t label = labels[token];
      if (label < 0) continue;
      Matrix target({1, classes}, 0.0);
      target(0, label) = {1};
      losses.paste(token, 0, lse.row_range(token, 1) - logits(token, label).value);
      gradient.paste(token, 0, (probabilities.row_range(token, 1) - target) * weight);
    }
    return {losses, gradient};
  }

  void check(const Matrix& logits, const std::vector<int64_t>& labels, int64_t padding,
             float weight = kWeight) {
    const auto [tokens, classes] = logits.shape();
    const auto [losses, gradient] = reference(logits, labels, padding, weight);
    const Matrix padded = with_junk(logits, padding);
    const CrossEntropy training{in_place(padded), classes, indices(labels), input(weight, kFloats),
                                output({tokens, 1}, kFloats)};
    run(training);
    EXPECT_TRUE(holds(training.losses, losses));
    EXPECT_TRUE(holds(training.logits, gradient));

    const CrossEntropy scoring{
        in_place(padded), classes, indices(labels), {}, output({tokens, 1}, kFloats)};
    run(scoring);
    EXPECT_TRUE(holds(scoring.losses, losses));
  }

  /// Gives each rank `width` columns, so that the last ranks have some padding, or nothing else.
  void check_split(const Matrix& logits, int64_t ranks, int64_t width) {
    const auto [tokens, classes] = logits.shape();
    const std::vector<int64_t> labels = mixed_labels(logits.shape());
    const auto [losses, gradient] = reference(logits, labels, ranks * width - classes, kWeight);
    const Matrix padded = with_junk(logits, ranks * width - classes);
    const auto own = [&](int64_t first) { return std::clamp<int64_t>(classes - first, 0, width); };

    Matrix summaries({ranks * tokens, SummariseLogits::kColumns}, 0.0);
    for (int64_t first = 0; first < ranks * width; first += width) {
      const SummariseLogits part{input(padded.column_range(first, width)), own(first), first,
                                 indices(labels),
                                 output({tokens, SummariseLogits::kColumns}, kFloats)};
      run(part);
      summaries.paste(first / width * tokens, 0, read(part.summary));
    }

    Matrix agreed = losses;
    for (int64_t first = 0; first < ranks * width; first += width) {
      const CrossEntropy part{in_place(padded.column_range(first, width)),
                              own(first),
                              indices(labels),
                              input(kWeight, kFloats),
                              output({tokens, 1}, kFloats),
                              first,
                              input(summaries, kFloats)};
      run(part);
      EXPECT_TRUE(holds(part.losses, agreed));
      EXPECT_TRUE(holds(part.logits, gradient.column_range(first, width)));
      agreed = read(part.losses);
    }
  }
};

TEST_P(CrossEntropyTest, MatchesTheReference) {
  for_each_shape([&](Shape shape) { check(random(shape, 3), mixed_labels(shape), 0); });
}

TEST_P(CrossEntropyTest, TokenWeightsScaleTheLossesAndGradientsButNotTheLogProbabilities) {
  for_each_alignment([&] {
    for (const Shape shape : {Shape{1, 7}, {9, 127}, {33, 1001}}) {
      const Matrix logits = random(shape, 3);
      const std::vector<int64_t> labels = mixed_labels(shape);
      Matrix factors = random({shape.rows, 1});
      if (shape.rows > 2) factors(2, 0) = {0};
      const auto [losses, gradient] = reference(logits, labels, 1, kWeight);
      const CrossEntropy loss{.logits = in_place(with_junk(logits, 1)),
                              .classes = shape.columns,
                              .labels = indices(labels),
                              .weight = input(kWeight, kFloats),
                              .losses = output({shape.rows, 1}, kFloats),
                              .token_weights = input(factors, kFloats),
                              .log_probabilities = output({shape.rows, 1}, kFloats)};
      run(loss);
      EXPECT_TRUE(holds(loss.losses, losses * factors));
      EXPECT_TRUE(holds(loss.logits, gradient * factors));
      EXPECT_TRUE(holds(loss.log_probabilities, 0.0 - losses));
    }
  });
}

TEST_P(CrossEntropyTest, ScoringTakesTokenWeightsOrLogProbabilitiesAlone) {
  const Matrix logits = random({9, 127}, 3);
  const Matrix factors = random({9, 1});
  const std::vector<int64_t> labels = mixed_labels(logits.shape());
  const Matrix losses = reference(logits, labels, 0, kWeight).first;
  const auto scoring = [&] {
    return CrossEntropy{in_place(logits), 127, indices(labels), {}, output({9, 1}, kFloats)};
  };

  CrossEntropy weighted = scoring();
  weighted.token_weights = input(factors, kFloats);
  run(weighted);
  EXPECT_TRUE(holds(weighted.losses, losses * factors));

  CrossEntropy unweighted = scoring();
  unweighted.log_probabilities = output({9, 1}, kFloats);
  run(unweighted);
  EXPECT_TRUE(holds(unweighted.losses, losses));
  EXPECT_TRUE(holds(unweighted.log_probabilities, 0.0 - losses));
}

TEST_P(CrossEntropyTest, IgnoresJunkInThePadding) {
  for_each_alignment([&] {
    for (const auto& [classes, padding] : {std::pair{1, 127}, {7, 1}, {96, 32}, {1001, 23}}) {
      const Shape shape = {9, classes};
      check(random(shape, 3), mixed_labels(shape), padding);
    }
  });
}

TEST_P(CrossEntropyTest, TakesGpt2sVocabularyAndALossScale) {
  check(random({2, 50'257}, 3), {50'256, 17}, 47, 4096);
}

TEST_P(CrossEntropyTest, TakesRowsThatOutgrowAGpusSharedMemory) {
  check(random({1, 70'003}, 3), {60'000}, 13);
}

TEST_P(CrossEntropyTest, ZeroLogitsGiveTheLogarithmOfTheClassCount) {
  for (const int64_t classes : {1, 2, 1001, 32'000}) {
    const CrossEntropy loss{in_place(Matrix({1, classes + 5}, 0.0)),
                            classes,
                            indices({0}),
                            {},
                            output({1, 1}, kFloats)};
    run(loss);
    EXPECT_FLOAT_EQ(read(loss.losses)(0, 0).value, std::log(classes));
  }
}

TEST_P(CrossEntropyTest, LargeLogitsDoNotOverflow) {
  const Shape shape = {9, 127};
  check(random(shape, 1e4), mixed_labels(shape), 1);
  check(random(shape, 3, 200), mixed_labels(shape), 1);
  check(random(shape, 3, -3e4), mixed_labels(shape), 1);
}

TEST_P(CrossEntropyTest, RowsWithoutALabelGiveZeroWhateverTheyHold) {
  check(with_junk(random({3, 40}), 4), {kNoLabel, kNoLabel, kNoLabel}, 4);
}

TEST_P(CrossEntropyTest, ALogitThatOverflowedSpoilsTheLossAndTheGradient) {
  // The loss scale relies on it.
  for (const double value : {kInfinity, kNan}) {
    Matrix logits = random({1, 127});
    logits(0, 50) = {value};
    const CrossEntropy loss{in_place(logits), 127, indices({3}), input(1, kFloats),
                            output({1, 1}, kFloats)};
    run(loss);
    EXPECT_FALSE(std::isfinite(read(loss.losses)(0, 0).value)) << value;
    EXPECT_FALSE(std::isfinite(row_sums(read(loss.logits))(0, 0).value)) << value;
  }
}

TEST_P(CrossEntropyTest, RanksWithPartsOfTheClassesAgreeWithTheWhole) {
  for_each_alignment([&] {
    check_split(random({9, 127}, 3), 1, 128);
    check_split(random({33, 1001}, 3), 3, 335);
    check_split(random({9, 100}, 3), 4, 64);
    check_split(random({9, 127}, 1e4), 2, 64);
    check_split(random({9, 127}, 3, -3e4), 3, 64);
  });
}

TEST_P(CrossEntropyTest, AddsTheZLossAndTheDerivativeOfASoftCap) {
  constexpr float kZWeight = 0.05F;
  constexpr int64_t kPadding = 3;
  const Shape shape = {9, 77};
  const std::vector<int64_t> labels = mixed_labels(shape);
  const Matrix is_target({shape.rows, 1},
                         [&](int64_t i, int64_t) { return Number{labels[i] < 0 ? 0.0 : 1.0}; });
  const Matrix token_weights = random(is_target.shape());
  const Matrix logits = rounded(soft_capped(random(shape, 3), 4), type());
  const Matrix lse = row_log_sum_exp(logits);
  const auto [losses, plain_gradient] = reference(logits, labels, 0, kWeight);
  for (const float cap : {0.0F, 4.0F}) {
    const CrossEntropy loss{.logits = in_place(with_junk(logits, kPadding)),
                            .classes = shape.columns,
                            .labels = indices(labels),
                            .weight = input(kWeight, kFloats),
                            .losses = output(lse.shape(), kFloats),
                            .token_weights = input(token_weights, kFloats),
                            .z_losses = output(lse.shape(), kFloats),
                            .z_weight = input(kZWeight, kFloats),
                            .cap = cap};
    run(loss);
    const Matrix tanh = cap > 0 ? logits / cap : 0;
    const Matrix z_gradient = exp(logits - lse) * lse * is_target * (2 * kZWeight);
    const Matrix gradient = (plain_gradient + z_gradient) * token_weights * (1 - tanh * tanh);
    EXPECT_TRUE(holds(loss.losses, losses * token_weights));
    EXPECT_TRUE(holds(loss.z_losses, lse * lse * is_target * token_weights));
    EXPECT_TRUE(holds(loss.logits, side_by_side(gradient, Matrix({shape.rows, kPadding}, 0.0))));
  }
}

RUN_IN_ALL_TYPES(CrossEntropyTest);

}  // namespace
}  // namespace megalith
