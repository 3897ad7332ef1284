#include "kernels/route.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "choices.h"

namespace megalith {
namespace {

struct Sizes {
  int64_t tokens;
  int64_t experts;
  int64_t top_k;
};

constexpr Sizes kSizes[] = {{1, 2, 1}, {17, 2, 2}, {300, 5, 2}, {33, 67, 8}};

Matrix softmax(const Matrix& logits) { return exp(logits - row_log_sum_exp(logits)); }

Matrix sigmoid(const Matrix& logits) { return 1 / (1 + exp(0 - logits)); }

/// The indices of the `count` largest values, the largest first.
std::vector<int64_t> best_of(const std::vector<double>& values, int64_t count) {
  std::vector<int64_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-values[i], i); });
  order.resize(count);
  return order;
}

/// The scores, with those outside the best groups at minus infinity.
std::vector<double> within_best_groups(const std::vector<double>& scores, RouterChoice rule) {
  const int64_t size = std::ssize(scores) / rule.groups;
  std::vector<double> of_groups(rule.groups);
  for (int64_t group = 0; group < rule.groups; ++group) {
    const std::vector own(scores.begin() + group * size, scores.begin() + (group + 1) * size);
    for (const int64_t i : best_of(own, std::min<int64_t>(size, 2))) of_groups[group] += own[i];
  }
  std::vector<double> kept(scores.size(), -kInfinity);
  for (const int64_t group : best_of(of_groups, rule.top_groups))
    std::copy_n(scores.begin() + group * size, size, kept.begin() + group * size);
  return kept;
}

Matrix counts_of(const Matrix& choices, int64_t experts) {
  Matrix counts({1, experts}, 0.0);
  for (int64_t j = 0; j < choices.columns(); ++j)
    counts = counts + column_sums(one_hot(choices, j, experts));
  return rounded(counts, DType::kF64);
}

class RouteTest : public KernelTest {
 protected:
  /// Samples of `length` tokens, numbered from `first_sample`.
  TokenRandomness draws(int64_t tokens, int64_t length, int64_t first_sample = 0,
                        uint64_t key = 1) {
    std::vector<int64_t> origins;
    for (int64_t token = 0; token < tokens; ++token)
      origins.insert(origins.end(), {first_sample + token / length, token % length});
    return {{key}, indices(origins, 2)};
  }

  RouterTopK choose(const Matrix& logits, int64_t top_k, int64_t real_tokens,
                    const TokenRandomness& noise = {}) {
    const RouterTopK kernel{input(logits, kFloats), real_tokens, noise,
                            output(logits.shape(), kFloats),
                            output({logits.rows(), top_k}, kIntegers)};
    run(kernel);
    return kernel;
  }

  Matrix drop(const Matrix& choices, const TokenRandomness& from, int64_t experts,
              int64_t capacity) {
    const DropOverCapacity kernel{in_place(choices, kIntegers), from, experts, capacity};
    run(kernel);
    return read(kernel.choices);
  }
};

TEST_P(RouteTest, ChoosesTheBestExpertsForRealTokens) {
  for (const auto& [tokens, experts, top_k] : kSizes) {
    const Matrix logits = random({tokens, experts}, 3, 100);
    const int64_t real = tokens - tokens / 8;
    Matrix probabilities(logits.shape(), 0.0);
    probabilities.paste(0, 0, softmax(logits.row_range(0, real)));
    Matrix choices({tokens, top_k}, double{kDropped});
    for (int64_t token = 0; token < real; ++token) {
      std::vector<double> scores(experts);
      for (int64_t e = 0; e < experts; ++e) scores[e] = logits(token, e).value;
      for (int64_t j = 0; const int64_t e : best_of(scores, top_k))
        choices(token, j++).value = static_cast<double>(e);
    }
    const RouterTopK kernel = choose(logits, top_k, real);
    EXPECT_TRUE(holds(kernel.probabilities, probabilities));
    EXPECT_TRUE(holds(kernel.choices, choices));
  }
}

TEST_P(RouteTest, ChoosesByBiasedScoresWithinTheBestGroups) {
  using enum ScoreFunction;
  constexpr Shape kShape{40, 192};
  constexpr int64_t kTopK = 5;
  for (const RouterChoice rule : {RouterChoice{kSigmoid}, {kSigmoid, 8, 3}, {kSoftmax, 64, 2}}) {
    const Matrix logits = random(kShape);
    const Matrix bias = random({1, kShape.columns}, rule.score == kSigmoid ? 0.1 : 0.01);
    const Matrix probabilities = rule.score == kSigmoid ? sigmoid(logits) : softmax(logits);
    Matrix choices({kShape.rows, kTopK}, 0.0);
    for (int64_t token = 0; token < kShape.rows; ++token) {
      std::vector<double> scores(kShape.columns);
      for (int64_t e = 0; e < kShape.columns; ++e)
        scores[e] = probabilities(token, e).value + bias(0, e).value;
      for (int64_t j = 0; const int64_t e : best_of(within_best_groups(scores, rule), kTopK))
        choices(token, j++).value = static_cast<double>(e);
    }
    const RouterTopK kernel{.logits = input(logits, kFloats),
                            .real_tokens = kShape.rows,
                            .probabilities = output(kShape, kFloats),
                            .choices = output(choices.shape(), kIntegers),
                            .rule = rule,
                            .bias = input(bias, kFloats)};
    run(kernel);
    EXPECT_TRUE(holds(kernel.probabilities, probabilities));
    EXPECT_TRUE(holds(kernel.choices, choices));
  }
}

TEST_P(RouteTest, BrokenLogitsStillChooseDifferentGroups) {
  const RouterTopK kernel{.logits = input(Matrix({1, 6}, kNan), kFloats),
                          .real_tokens = 1,
                          .probabilities = output({1, 6}, kFloats),
                          .choices = output({1, 4}, kIntegers),
                          .rule = {ScoreFunction::kSigmoid, 3, 2}};
  run(kernel);
  EXPECT_TRUE(holds(kernel.choices, Matrix::row_of({0, 1, 2, 3})));
}

TEST_P(RouteTest, ComputesTheZLossOfRealTokens) {
  for (const Sizes& sizes : kSizes) {
    const Matrix logits = random({sizes.tokens, sizes.experts}, 3, 100);
    const int64_t real = sizes.tokens - sizes.tokens / 8;
    const Matrix lse = row_log_sum_exp(logits.row_range(0, real));
    Matrix terms({sizes.tokens, 1}, 0.0);
    terms.paste(0, 0, lse * lse * 0.25);
    Matrix gradient(logits.shape(), 0.0);
    gradient.paste(0, 0, softmax(logits.row_range(0, real)) * lse * (2 * 0.25 * 3));
    const RouterZLoss kernel{input(logits, kFloats),
                             real,
                             0.25F,
                             output(terms.shape(), kFloats),
                             input(3, kFloats),
                             output(logits.shape(), kFloats)};
    run(kernel);
    EXPECT_TRUE(holds(kernel.terms, terms));
    EXPECT_TRUE(holds(kernel.logit_gradient, gradient));
  }
}

TEST_P(RouteTest, EqualOrBrokenLogitsStillChooseDifferentExperts) {
  for (const double logit : {0.0, kNan, kInfinity}) {
    const RouterTopK kernel = choose(Matrix({1, 4}, logit), 3, 1);
    EXPECT_TRUE(holds(kernel.choices, Matrix::row_of({0, 1, 2})));
    EXPECT_TRUE(holds(kernel.probabilities, Matrix({1, 4}, logit == 0 ? 0.25 : kNan)));
  }
}

// Gumbel noise makes the second choice a draw from the softmax of the other experts.
TEST_P(RouteTest, DrawsSecondChoicesInProportion) {
  constexpr int64_t kTokens = 4000;
  const Matrix weights = Matrix::row_of({1, 20, 3, 6});
  const Matrix logits = rounded(Matrix({kTokens, 1}, 0.0) + log(weights), DType::kF32);
  const Matrix choices = read(choose(logits, 2, kTokens, draws(kTokens, 50)).choices);
  EXPECT_EQ(counts_of(choices.column_range(0, 1), 4)(0, 1).value, kTokens);
  const Matrix seconds = counts_of(choices.column_range(1, 1), 4);
  for (const auto& [expert, share] : {std::pair{0, 0.1}, {1, 0.0}, {2, 0.3}, {3, 0.6}}) {
    EXPECT_NEAR(seconds(0, expert).value, share * kTokens,
                4 * std::sqrt(kTokens * share * (1 - share)));
  }
  const Matrix later = logits.row_range(0, 100);
  EXPECT_TRUE(holds(choose(later, 2, 100, draws(100, 50, 7)).choices, choices.row_range(350, 100)));
  EXPECT_FALSE(
      holds(choose(later, 2, 100, draws(100, 50, 0, 2)).choices, choices.row_range(0, 100)));
}

TEST_P(RouteTest, CountsChoices) {
  for (const auto& [tokens, experts, top_k] : kSizes) {
    for (const Write write : kWrites) {
      const Matrix choices = random_choices({tokens, top_k}, experts);
      const Matrix before({1, experts}, 5.0);
      const CountTokensPerExpert kernel{input(choices, {DType::kI64, true}),
                                        destination(write, before, {DType::kF64})};
      run(kernel);
      EXPECT_TRUE(holds(kernel.counts, before, counts_of(choices, experts)));
    }
  }
}

TEST_P(RouteTest, KeepsFirstChoicesAndEarlyPositionsFirst) {
  constexpr int64_t kSamples = 3;
  constexpr int64_t kLength = 100;
  constexpr int64_t kExperts = 5;
  const Matrix choices = random_choices({kSamples * kLength, 2}, kExperts);
  for (const int64_t capacity : {1, 40, 115, 300}) {
    Matrix expected = choices;
    std::vector<int64_t> taken(kExperts);
    for (int64_t j = 0; j < 2; ++j) {
      for (int64_t i = 0; i < choices.rows(); ++i) {
        const int64_t token = i % kSamples * kLength + i / kSamples;
        const int64_t expert = index_at(choices, token, j);
        if (expert != kDropped && ++taken[expert] > capacity) expected(token, j).value = kDropped;
      }
    }
    const DropOverCapacity kernel{in_place(choices, kIntegers), draws(choices.rows(), kLength),
                                  kExperts, capacity};
    run(kernel);
    EXPECT_TRUE(holds(kernel.choices, expected)) << "capacity " << capacity;
  }
}

TEST_P(RouteTest, DropsSingleChoicesAtRandom) {
  constexpr int64_t kTokens = 2000;
  constexpr int64_t kCapacity = 300;
  const Matrix choices = random_choices({kTokens, 1}, 3, 0);
  const Matrix kept = drop(choices, draws(kTokens, 500), 3, kCapacity);
  const Matrix other = drop(choices, draws(kTokens, 500, 4), 3, kCapacity);
  const Matrix counts = counts_of(kept, 3);
  EXPECT_EQ(std::tuple(counts(0, 0).value, counts(0, 1).value, counts(0, 2).value),
            std::tuple(kCapacity, kCapacity, 0));
  int early_samples = 0;
  int early_places = 0;
  int in_both = 0;
  for (int64_t token = 0; token < kTokens; ++token) {
    if (index_at(kept, token, 0) == kDropped) continue;
    EXPECT_EQ(index_at(kept, token, 0), index_at(choices, token, 0));
    early_samples += token < kTokens / 2 ? 1 : 0;
    early_places += token % 500 < 250 ? 1 : 0;
    in_both += index_at(other, token, 0) != kDropped ? 1 : 0;
  }
  // Each has a standard deviation of about 10.
  EXPECT_NEAR(early_samples, kCapacity, 40);
  EXPECT_NEAR(early_places, kCapacity, 40);
  EXPECT_NEAR(in_both, 180, 40);
}

struct GateCase {
  Matrix probabilities;
  Matrix choices;
  bool normalises;
  Matrix slopes;  // Of the balance loss, or zeros.
  bool is_sigmoid;
  double scale;

  Matrix total() const { return is_sigmoid ? row_sums(probabilities) : Matrix(1); }
  Matrix balance_terms() const { return row_sums(probabilities * slopes) / total(); }

  Matrix hot(int64_t j) const { return one_hot(choices, j, probabilities.columns()); }

  Matrix chosen() const {
    Matrix all(choices.shape(), 0.0);
    for (int64_t j = 0; j < all.columns(); ++j) all.paste(0, j, row_sums(hot(j) * probabilities));
    return all;
  }

  /// 1 for a token whose choices were all dropped.
  Matrix divisor() const {
    Matrix sums = row_sums(chosen());
    for (int64_t token = 0; token < sums.rows(); ++token) {
      if (!normalises || sums(token, 0).value == 0) sums(token, 0) = {1};
    }
    return sums;
  }
};

class RouterGateTest : public KernelTest {
 protected:
  template <class Body>
  void for_each_case(const Body& body) {
    for (const auto& [tokens, experts, top_k] : kSizes) {
      for (int form = 0; form < 8; ++form) {
        const Matrix choices = random_choices({tokens, top_k}, experts);
        const Matrix counts = counts_of(choices, experts);
        const bool balances = (form & 2) != 0;
        const bool is_sigmoid = (form & 4) != 0;
        const Matrix logits = random({tokens, experts});
        const GateCase gates{rounded(is_sigmoid ? sigmoid(logits) : softmax(logits), DType::kF32),
                             choices,
                             form % 2 == 1,
                             counts * (balances ? 0.125 : 0.0),
                             is_sigmoid,
                             is_sigmoid ? 2.5 : 1};
        body(gates,
             GateOperands{input(gates.probabilities, kFloats), input(choices, kIntegers),
                          gates.normalises, balances ? input(counts, {DType::kF64}) : Tensor(),
                          0.125F, is_sigmoid ? ScoreFunction::kSigmoid : ScoreFunction::kSoftmax,
                          static_cast<float>(gates.scale)});
      }
    }
  }
};

TEST_P(RouterGateTest, ComputesGates) {
  for_each_case([&](const GateCase& gates, const GateOperands& operands) {
    const RouterGates kernel{operands, output(gates.choices.shape(), kFloats),
                             output({gates.choices.rows(), 1}, kFloats)};
    run(kernel);
    EXPECT_TRUE(holds(kernel.gates, gates.chosen() / gates.divisor() * gates.scale));
    if (!operands.counts) return;
    EXPECT_TRUE(holds(kernel.balance_terms, gates.balance_terms()));
  });
}

TEST_P(RouterGateTest, GoesBackThroughTheScoreFunction) {
  for_each_case([&](const GateCase& gates, const GateOperands& operands) {
    const Matrix& p = gates.probabilities;
    const Matrix gradient = random(gates.choices.shape());
    const Matrix sum = gates.divisor();
    const Matrix shared = gates.normalises ? row_sums(gradient * gates.chosen() / sum) : Matrix(0);
    const Matrix of_chosen = (gradient - shared) / sum * gates.scale;
    Matrix of_p = Matrix(p.shape(), 0.0) + gates.slopes * 3;
    if (gates.is_sigmoid) of_p = (of_p - gates.balance_terms() * 3) / gates.total();
    for (int64_t j = 0; j < gradient.columns(); ++j)
      of_p = of_p + gates.hot(j) * of_chosen.column_range(j, 1);
    const RouterBackward kernel{operands, input(gradient, kFloats), input(3, kFloats),
                                output(p.shape(), kFloats)};
    run(kernel);
    EXPECT_TRUE(holds(kernel.logit_gradient,
                      gates.is_sigmoid ? p * (1 - p) * of_p : p * (of_p - row_sums(p * of_p))));
  });
}

RUN_IN_TYPES(RouteTest, DType::kF32);
RUN_IN_TYPES(RouterGateTest, DType::kF32);

}  // namespace
}  // namespace megalith
