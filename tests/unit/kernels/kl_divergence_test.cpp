#include "kernels/kl_divergence.h"

#include <algorithm>
#include <cmath>

#include "harness.h"

namespace megalith {
namespace {

class KlDivergenceTest : public KernelTest {
 protected:
  static constexpr float kTermWeight = 0.37F;

  struct Case {
    Matrix teacher;
    Matrix student;
    float temperature = 1;
    float cap = 0;
    int64_t ranks = 1;
    int64_t width = student.columns();  ///< Of each rank. The columns beyond the classes hold NaN.
  };

  static Matrix padded_to(int64_t columns, const Matrix& x, double filler) {
    return columns == x.columns() ? x
                                  : side_by_side(x, {{x.rows(), columns - x.columns()}, filler});
  }

  /// Every fifth token has no label.
  void check(const Case& given) {
    const int64_t tokens = given.student.rows();
    const int64_t classes = given.student.columns();
    const int64_t columns = given.ranks * given.width;
    std::vector<int64_t> labels(tokens);
    for (int64_t token = 1; token < tokens; token += 5) labels[token] = -1;
    const Matrix token_weights = random({tokens, 1});
    const Matrix factors = token_weights * Matrix({tokens, 1}, [&](int64_t i, int64_t) {
                             return Number{labels[i] < 0 ? 0.0 : 1.0};
                           });

    const auto log_softmax = [&](const Matrix& logits) {
      const Matrix scaled = (logits - row_maxima(logits)) / given.temperature;
      return scaled - row_log_sum_exp(scaled);
    };
    const Matrix log_p = log_softmax(given.teacher);
    const Matrix log_q = log_softmax(given.student);
    const Matrix tanh = given.cap > 0 ? given.student / given.cap : 0;
    const Matrix gradient = padded_to(
        columns,
        (exp(log_q) - exp(log_p)) * factors * kTermWeight / given.temperature * (1 - tanh * tanh),
        0);

    const auto logits_from = [&](int64_t first) {
      const auto own = [&](const Matrix& all) {
        return padded_to(columns, all, kNan).column_range(first, given.width);
      };
      return PairedLogits{in_place(own(given.teacher)), input(own(given.student)),
                          std::clamp<int64_t>(classes - first, 0, given.width), indices(labels),
                          given.temperature};
    };
    Matrix summaries({given.ranks * tokens, SummariseDivergence::kColumns}, 0.0);
    for (int64_t rank = 0; rank < given.ranks; ++rank) {
      const SummariseDivergence part{logits_from(rank * given.width),
                                     output({tokens, SummariseDivergence::kColumns}, kFloats)};
      run(part);
      summaries.paste(rank * tokens, 0, read(part.summary));
    }
    Matrix losses = row_sums(exp(log_p) * (log_p - log_q)) * factors;
    for (int64_t first = 0; first < columns; first += given.width) {
      for (const bool trains : {true, false}) {
        const KlDivergence part{.logits = logits_from(first),
                                .summaries = input(summaries, kFloats),
                                .weight = trains ? input(kTermWeight, kFloats) : Tensor(),
                                .losses = output({tokens, 1}, kFloats),
                                .token_weights = input(token_weights, kFloats),
                                .cap = given.cap};
        run(part);
        EXPECT_TRUE(holds(part.losses, losses));
        losses = read(part.losses);  // From now on, exactly these.
        if (!trains) continue;
        EXPECT_TRUE(holds(part.logits.teacher, gradient.column_range(first, given.width)));
      }
    }
  }

  double divergence_of(const Matrix& teacher, const Matrix& student) {
    const auto logits = [&] {
      return PairedLogits{in_place(teacher), input(student), student.columns(), indices({0}), 3};
    };
    const SummariseDivergence summary{logits(),
                                      output({1, SummariseDivergence::kColumns}, kFloats)};
    run(summary);
    const KlDivergence loss{
        logits(), input(read(summary.summary), kFloats), {}, output({1, 1}, kFloats)};
    run(loss);
    return read(loss.losses)(0, 0).value;
  }
};

TEST_P(KlDivergenceTest, MatchesTheReference) {
  for_each_alignment([&] {
    for (const Shape shape : {Shape{1, 1}, {3, 7}, {9, 127}, {7, 1001}, {2, 5000}}) {
      for (const float temperature : {0.5F, 3.0F})
        check({random(shape, 3), random(shape, 2), temperature});
    }
  });
}

TEST_P(KlDivergenceTest, RanksWithPartsOfTheClassesAgreeWithTheWhole) {
  for_each_alignment([&] {
    check({random({7, 1001}, 3), random({7, 1001}, 3), 2, 0, 3, 335});
    check({random({7, 100}, 3), random({7, 100}, 3), 0.5F, 0, 4, 64});
  });
}

TEST_P(KlDivergenceTest, LargeLogitsDoNotOverflow) {
  const Shape shape = {7, 127};
  check({random(shape, 1e4), random(shape, 1e4), 1, 0, 2, 64});
  check({random(shape, 3, -3e4), random(shape, 3, 200), 2, 0, 2, 64});
}

TEST_P(KlDivergenceTest, AppliesTheDerivativeOfTheStudentsCap) {
  const Shape shape = {7, 77};
  check({random(shape, 3), rounded(soft_capped(random(shape, 3), 4), type()), 2, 4});
}

TEST_P(KlDivergenceTest, IsZeroForEqualLogitsAndNotFiniteAfterAnOverflow) {
  const Matrix logits = random({1, 127}, 3);
  EXPECT_EQ(divergence_of(logits, logits), 0);
  for (const double value : {kInfinity, kNan}) {
    Matrix spoilt = logits;
    spoilt(0, 50) = {value};
    EXPECT_FALSE(std::isfinite(divergence_of(spoilt, logits))) << value;
    EXPECT_FALSE(std::isfinite(divergence_of(logits, spoilt))) << value;
  }
}

RUN_IN_ALL_TYPES(KlDivergenceTest);

}  // namespace
}  // namespace megalith
