#include "kernels/attention.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <type_traits>

#include "harness.h"

namespace megalith {
namespace {

constexpr RandomStream kAttentionStream = {0x5eed0fa77e2710};

constexpr double kLargestSoFar = 1.5;

using Lengths = std::vector<int64_t>;

struct Case {
  Lengths lengths;  ///< Of the segments of queries.
  int64_t heads = 1;
  int64_t key_value_heads = 1;
  int64_t head_size = 0;
  Lengths key_lengths = lengths;
  AttentionMask mask;
  float scale = 1 / std::sqrt(static_cast<float>(head_size));
  int64_t bias_rows = 0;
  Write bias_write = Write::kOverwrite;
  float dropout = 0;
  int64_t sample_length = 1;  ///< Segments that lie in one sample continue its positions.
  Alibi alibi;
  float cap = 0;
  bool finds_largest = false;

  Case seeing_all() const { return with(&Case::mask, {.is_causal = false}); }
  Case with_window(int64_t window) const { return with(&Case::mask, {.window = window}); }
  Case with_bias(int64_t reach) const { return with(&Case::bias_rows, 2 * reach + 1); }
  Case with_dropout(float probability, int64_t length) const {
    return with(&Case::dropout, probability).with(&Case::sample_length, length);
  }

  template <class Field>
  Case with(Field Case::* field, std::type_identity_t<Field> value) const {
    Case changed = *this;
    changed.*field = value;
    return changed;
  }

  int64_t sample_of(int64_t token) const { return 5'000'000'000 + token / sample_length; }
  int64_t position_of(int64_t token) const { return token % sample_length; }
};

std::vector<int64_t> offsets_of(const Lengths& lengths) {
  std::vector<int64_t> offsets = {0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(offsets));
  return offsets;
}

struct Inputs {
  Matrix q;
  Matrix k;
  Matrix v;
  Matrix out_gradient;
  Matrix bias;
};

struct Results {
  Matrix out;
  Matrix lse;
  Matrix largest;
  Matrix q_gradient;
  Matrix k_gradient;
  Matrix v_gradient;
  Matrix bias_gradient;
};

/// The textbook's formulas. A kernel may round the probabilities and the scores' gradients to the
/// compute type before it multiplies by them, as tensor cores must.
class Reference {
 public:
  Reference(const Case& sizes, const Inputs& inputs, DType type)
      : sizes_(sizes), inputs_(inputs), type_(type) {
    results_.out = results_.q_gradient = Matrix(inputs.q.shape(), 0.0);
    results_.k_gradient = results_.v_gradient = Matrix(inputs.k.shape(), 0.0);
    results_.lse = results_.largest = Matrix({inputs.q.rows(), sizes.heads}, 0.0);
    results_.bias_gradient = Matrix(inputs.bias.shape(), 0.0);
    const std::vector<int64_t> queries = offsets_of(sizes.lengths);
    const std::vector<int64_t> keys = offsets_of(sizes.key_lengths);
    for (size_t end = 1; end < queries.size(); ++end) {
      for (int64_t first = queries[end - 1]; first < queries[end]; first += kQueriesAtOnce) {
        const int64_t count = std::min(kQueriesAtOnce, queries[end] - first);
        const int64_t all_keys = keys[end] - keys[end - 1];
        const int64_t own_key = all_keys - (queries[end] - first);
        const int64_t seen = sizes.mask.is_causal ? own_key + count : all_keys;
        for (int64_t head = 0; head < sizes.heads; ++head) {
          const int64_t width = sizes.head_size;
          const int64_t shared_head = head / (sizes.heads / sizes.key_value_heads);
          attend(head, {first, head * width, {count, width}},
                 {keys[end - 1], shared_head * width, {seen, width}}, own_key);
        }
      }
    }
  }

  const Results& results() const { return results_; }

 private:
  static constexpr int64_t kQueriesAtOnce = 48;

  /// The keys start with their segment, and the first query lines up with `own_key`.
  void attend(int64_t head, const Box& queries, const Box& keys, int64_t own_key) {
    const Matrix q = inputs_.q.slice(queries);
    const Matrix k = inputs_.k.slice(keys);
    const Matrix v = inputs_.v.slice(keys);
    const double scale = sizes_.scale;
    const Matrix uncapped = biased(matmul(q * scale, transposed(k)), head, own_key);
    const Matrix capped = sizes_.cap > 0 ? soft_capped(uncapped, sizes_.cap) : uncapped;
    const Matrix scores = masked(capped, own_key);
    const Matrix lse = row_log_sum_exp(scores);
    const Matrix softmax = exp(scores - lse);
    const Matrix factors = dropout_factors(head, queries, keys);
    const Matrix weights = perhaps_rounded(softmax * factors, type_);
    const Matrix out = transposed(matmul(transposed(v), transposed(weights)));
    results_.out.paste(queries.row, queries.column, out);
    results_.lse.paste(queries.row, head, lse);
    if (sizes_.finds_largest)
      results_.largest.paste(queries.row, head,
                             row_maxima(side_by_side(scores, Matrix(lse.shape(), kLargestSoFar))));

    const Matrix out_gradient = inputs_.out_gradient.slice(queries);
    const Matrix softmax_gradient = matmul(out_gradient, transposed(v)) * factors;
    const Matrix mean_gradient = row_sums(out_gradient * stored(out));
    Matrix unscaled_gradient = softmax * (softmax_gradient - mean_gradient);
    if (sizes_.cap > 0) {
      const Matrix tanh = capped / sizes_.cap;
      unscaled_gradient = unscaled_gradient * (1 - tanh * tanh);
    }
    if (sizes_.bias_rows > 0) add_to_bias_gradient(unscaled_gradient, head, own_key);
    const Matrix score_gradient = perhaps_rounded(unscaled_gradient * scale, type_);
    add(results_.q_gradient, queries, matmul(score_gradient, k));
    add(results_.k_gradient, keys, transposed(matmul(transposed(q), score_gradient)));
    add(results_.v_gradient, keys, transposed(matmul(transposed(out_gradient), weights)));
  }

  /// The backward pass is given the true result, whose only error is that of storing it.
  Matrix stored(const Matrix& out) const {
    return perhaps_rounded(rounded(out, DType::kF64), type_);
  }

  Matrix masked(Matrix scores, int64_t own_key) const {
    const auto [is_causal, window] = sizes_.mask;
    for (int64_t i = 0; i < scores.rows(); ++i) {
      for (int64_t j = 0; j < scores.columns(); ++j) {
        const int64_t age = own_key + i - j;
        if ((is_causal && age < 0) || (window > 0 && age >= window)) scores(i, j) = {-1e30};
      }
    }
    return scores;
  }

  int64_t bias_row(int64_t query_place, int64_t key_position) const {
    const int64_t reach = sizes_.bias_rows / 2;
    return reach + std::clamp(key_position - query_place, -reach, reach);
  }

  /// As the paper's code defines them.
  static std::vector<double> alibi_slopes(int64_t heads) {
    const auto count = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(heads)));
    std::vector<double> slopes;
    for (int64_t i = 1; i <= count; ++i) slopes.push_back(std::pow(2, -8.0 * i / count));
    for (int64_t i = 0; i < heads - count; ++i) slopes.push_back(alibi_slopes(2 * count)[2 * i]);
    return slopes;
  }

  Matrix biased(const Matrix& scores, int64_t head, int64_t own_key) const {
    if (const Alibi& alibi = sizes_.alibi) {
      const Matrix distances(scores.shape(), [&](int64_t i, int64_t j) {
        return Number{static_cast<double>(std::abs(own_key + i + alibi.gap - j))};
      });
      return scores - distances * alibi_slopes(alibi.heads)[alibi.first_head + head];
    }
    if (sizes_.bias_rows == 0) return scores;
    return scores + Matrix(scores.shape(), [&](int64_t i, int64_t j) {
             return inputs_.bias(bias_row(own_key + i, j), head);
           });
  }

  void add_to_bias_gradient(const Matrix& score_gradient, int64_t head, int64_t own_key) {
    for (int64_t i = 0; i < score_gradient.rows(); ++i) {
      for (int64_t j = 0; j < score_gradient.columns(); ++j) {
        const Number term = score_gradient(i, j);
        Number& sum = results_.bias_gradient(bias_row(own_key + i, j), head);
        sum.value += term.value;
        sum.error += term.error + kStepError * std::abs(term.value);
      }
    }
  }

  Matrix dropout_factors(int64_t head, const Box& queries, const Box& keys) const {
    if (sizes_.dropout == 0) return 1;
    const DropoutDraw draw({sizes_.dropout, kAttentionStream});
    return {{queries.shape.rows, keys.shape.rows}, [&](int64_t i, int64_t j) {
              const int64_t query = queries.row + i;
              const int64_t feature = sizes_.mask.is_causal ? sizes_.position_of(keys.row + j) : j;
              float group[DropoutDraw::kGroup];
              draw.factors(sizes_.sample_of(query), sizes_.position_of(query), head,
                           feature / DropoutDraw::kGroup, group);
              return Number{group[feature % DropoutDraw::kGroup]};
            }};
  }

  static void add(Matrix& sum, const Box& box, const Matrix& part) {
    sum.paste(box.row, box.column, sum.slice(box) + part);
  }

  const Case& sizes_;
  const Inputs& inputs_;
  DType type_;
  Results results_;
};

class AttentionTest : public KernelTest {
 protected:
  static constexpr Form kStridedFloats = {DType::kF32, true};

  Inputs random_inputs(const Case& sizes, double stddev = 1) {
    const Shape queries = {offsets_of(sizes.lengths).back(), sizes.heads * sizes.head_size};
    const Shape keys = {offsets_of(sizes.key_lengths).back(),
                        sizes.key_value_heads * sizes.head_size};
    return {random(queries, stddev), random(keys, stddev), random(keys), random(queries),
            sizes.bias_rows > 0 ? random({sizes.bias_rows, sizes.heads}, 2) : 0};
  }

  Segments segments(const Lengths& lengths) {
    const auto offsets = std::make_shared<const Lengths>(offsets_of(lengths));
    return {indices(*offsets), offsets, std::ranges::max(lengths)};
  }

  DropoutMask dropout_mask(const Case& sizes, int64_t tokens) {
    if (sizes.dropout == 0) return {};
    std::vector<int64_t> origins;
    for (int64_t token = 0; token < tokens; ++token) {
      origins.insert(origins.end(), {sizes.sample_of(token), sizes.position_of(token)});
    }
    return {sizes.dropout, kAttentionStream, indices(origins, 2)};
  }

  /// No one stride serves for q, k and v.
  AttentionOperands operands(const Case& sizes, const Inputs& inputs) {
    return {.q = input(inputs.q, strided()),
            .k = input(inputs.k),
            .v = input(inputs.v, strided()),
            .head_size = sizes.head_size,
            .mask = sizes.mask,
            .scale = sizes.scale,
            .query_segments = segments(sizes.lengths),
            .key_segments = segments(sizes.key_lengths),
            .dropout = dropout_mask(sizes, inputs.q.rows()),
            .relative_bias = sizes.bias_rows > 0 ? input(inputs.bias, kStridedFloats) : Tensor(),
            .alibi = sizes.alibi,
            .cap = sizes.cap};
  }

  AttentionOperands forward(const Case& sizes, const Inputs& inputs) {
    AttentionOperands all = operands(sizes, inputs);
    all.out = output(inputs.q.shape());
    all.lse = output({inputs.q.rows(), sizes.heads}, kFloats);
    if (sizes.finds_largest)
      all.largest_scores = in_place(Matrix(all.lse.shape(), kLargestSoFar), kFloats);
    run(Attention{all});
    return all;
  }

  AttentionBackward backward(const Case& sizes, const Inputs& inputs, const Matrix& out,
                             const Matrix& lse) {
    AttentionBackward kernel{operands(sizes, inputs), input(inputs.out_gradient),
                             output(inputs.q.shape()), output(inputs.k.shape(), strided()),
                             output(inputs.v.shape())};
    kernel.operands.out = input(out);
    kernel.operands.lse = input(lse, kFloats);
    if (sizes.bias_rows > 0) {
      kernel.bias_gradient = destination(sizes.bias_write, inputs.bias, kStridedFloats);
    }
    run(kernel);
    return kernel;
  }

  AttentionBackward both_passes(const Case& sizes, const Inputs& inputs) {
    const AttentionOperands first = forward(sizes, inputs);
    return backward(sizes, inputs, read(first.out), read(first.lse));
  }

  void check(const Case& sizes, double stddev = 1) {
    SCOPED_TRACE(fmt::format("queries {}, keys {}, heads {} over {} of size {}, window {}",
                             fmt::join(sizes.lengths, "+"), fmt::join(sizes.key_lengths, "+"),
                             sizes.heads, sizes.key_value_heads, sizes.head_size,
                             sizes.mask.window));
    const Inputs inputs = random_inputs(sizes, stddev);
    const Results expected = Reference(sizes, inputs, type()).results();
    const AttentionOperands actual = forward(sizes, inputs);
    EXPECT_TRUE(holds(actual.out, expected.out));
    EXPECT_TRUE(holds(actual.lse, expected.lse));
    if (sizes.finds_largest) {
      EXPECT_TRUE(holds(actual.largest_scores, expected.largest));
    }
    if (sizes.mask.is_causal && sizes.lengths != sizes.key_lengths) return;

    const AttentionBackward gradients = backward(sizes, inputs, expected.out, expected.lse);
    EXPECT_TRUE(holds(gradients.q_gradient, expected.q_gradient));
    EXPECT_TRUE(holds(gradients.k_gradient, expected.k_gradient));
    EXPECT_TRUE(holds(gradients.v_gradient, expected.v_gradient));
    if (sizes.bias_rows == 0) return;
    EXPECT_TRUE(holds(gradients.bias_gradient, inputs.bias, expected.bias_gradient));
  }

  /// The inputs with other, larger values for some tokens.
  Inputs edited(Inputs inputs, int64_t first, int64_t count) {
    for (Matrix* matrix : {&inputs.q, &inputs.k, &inputs.v, &inputs.out_gradient}) {
      matrix->paste(first, 0, random({count, matrix->columns()}, 5));
    }
    return inputs;
  }

  testing::AssertionResult same_rows(const Tensor& a, const Tensor& b, int64_t first,
                                     int64_t count) {
    return holds(a.row_range(first, count), read(b.row_range(first, count)));
  }
};

TEST_P(AttentionTest, TakesAnyHeadSize) {
  for_each_alignment([&] {
    for (const int64_t head_size : {1, 6, 8, 33, 64, 128, 160}) check({{17, 35}, 2, 2, head_size});
  });
}

// A GPU has other tiles for these, and slices for wider ones. Each walk has several steps.
TEST_P(AttentionTest, WalksWithWideHeads) {
  check(Case{{135}, 2, 1, 128}.with_dropout(0.3F, 135));
  check(Case{{70}, 1, 1, 136}.seeing_all());
}

TEST_P(AttentionTest, TakesAnyLength) {
  for (const int64_t length : {1, 2, 64, 127, 257}) check({{length}, 1, 1, 64});
  check({{2049}, 1, 1, 2});
}

TEST_P(AttentionTest, SharesKeysAndValuesWithinAGroupOfHeads) {
  for_each_alignment([&] {
    check({{70, 70}, 6, 2, 8});
    check({{33}, 5, 1, 33});
  });
  check({{64}, 4, 2, 64});
}

// Of one length, and with heads that start on 64 bytes, as oneDNN needs.
TEST_P(AttentionTest, TakesRegularBatches) {
  check({{64, 64}, 2, 2, 16});
  check(Case{{70, 70}, 4, 2, 16}.with_window(21));
  check(Case{{128}, 2, 1, 32, {256}}.seeing_all());
  check(Case{{128}, 1, 1, 16}.with(&Case::mask, {.is_causal = false, .window = 50}));
}

TEST_P(AttentionTest, TakesRaggedSegments) {
  check({{1, 127, 2, 17, 1, 65, 1}, 2, 1, 32});
  check({Lengths(70, 1), 2, 1, 8});
}

TEST_P(AttentionTest, AttendsToAKvCache) {
  for_each_alignment([&] {
    check({{1}, 4, 2, 64, {127}});
    check({{1}, 2, 1, 6, {2049}});
    check({{1}, 37, 1, 8, {150}});
    check({{17}, 2, 2, 33, {18}});
    check({{70}, 2, 1, 8, {301}});
    check({{1, 5, 17, 1}, 2, 1, 128, {40, 5, 70, 1}});
  });
}

TEST_P(AttentionTest, DropsByThePositionsInTheSample) {
  check(Case{{64, 64}, 2, 2, 64}.with_dropout(0.1F, 64));
  check(Case{{270}, 1, 1, 6}.with_dropout(0.5F, 270));
  // Most of these segments start in the middle of a sample, and of a group of draws.
  check(Case{{3, 97, 1, 13, 8, 80}, 2, 1, 8}.with_dropout(0.3F, 101));
  check(Case{{5, 12}, 2, 1, 33}.with_dropout(0.9F, 17));
}

TEST_P(AttentionTest, AttendsBidirectionally) {
  check(Case{{64, 64}, 2, 1, 8}.seeing_all());
  check(Case{{1, 150, 2, 17, 65}, 2, 1, 8}.seeing_all());
  check(Case{{70, 33}, 1, 1, 8}.seeing_all().with_dropout(0.3F, 70));
}

TEST_P(AttentionTest, CrossAttendsToAnotherSequence) {
  for_each_alignment([&] { check(Case{{70, 1, 9}, 2, 1, 8, {3, 150, 1}}.seeing_all()); });
  check(Case{{130}, 1, 1, 33, {20}}.seeing_all());
  check(Case{{64, 64}, 1, 1, 8, {80, 80}}.seeing_all());
  // As many queries as keys in all, but not in each segment.
  check(Case{{150, 11}, 1, 1, 8, {11, 150}}.seeing_all().with_dropout(0.3F, 150));
}

TEST_P(AttentionTest, TakesTheOddShapesOfBert) {
  check(Case{{19}, 1, 1, 800}.seeing_all());
  check(Case{{51, 54}, 2, 2, 80}.seeing_all());
  check(Case{Lengths(20, 10), 1, 1, 64}.seeing_all());
}

TEST_P(AttentionTest, TakesAThousandSegments) {
  check(Case{Lengths(1024, 10), 1, 1, 4}.seeing_all());
}

TEST_P(AttentionTest, KeepsToItsSlidingWindow) {
  for (const int64_t window : {1, 5, 64, 65, 150}) check(Case{{200}, 1, 1, 8}.with_window(window));
  check(Case{{3, 140}, 2, 1, 8}.with_window(21).with_dropout(0.3F, 143));
  check(Case{{1, 70, 2}, 2, 1, 8, {300, 201, 3}}.with_window(40));
}

// As in context parallelism, where the edge of a window crosses a block below the diagonal.
TEST_P(AttentionTest, HidesOnlyEarlierKeysWithAWindowAndNoCausalMask) {
  check(Case{{150}, 2, 1, 8}.with(&Case::mask, {false, 1}).with_dropout(0.3F, 150));
  check(Case{{140}, 1, 1, 8, {70}}.with(&Case::mask, {false, 9}).with(&Case::cap, 2));
  check(Case{{70}, 1, 1, 8, {200}}.with(&Case::mask, {false, 131}));
}

TEST_P(AttentionTest, AddsARelativeBias) {
  const auto like_t5 = [](const Case& sizes, int64_t reach) {
    return sizes.with_bias(reach).with(&Case::scale, 1);
  };
  for_each_alignment([&] { check(like_t5({{9, 70}, 2, 1, 8}, 5).seeing_all()); });
  check(like_t5({{150, 3}, 2, 2, 6}, 128).seeing_all().with(&Case::bias_write, Write::kAdd));
  check(like_t5({{200}, 1, 1, 8}, 20).with_dropout(0.3F, 200));
  check(like_t5({{1, 5}, 2, 1, 8, {150, 9}}, 20));
  check(Case{{70, 5}, 1, 1, 80, {9, 80}}.with_bias(30).seeing_all());
  check(Case{{200}, 1, 1, 8}.with_bias(9).with_window(40));
  check(Case{{17}, 1, 1, 8}.with_bias(0));
}

TEST_P(AttentionTest, AddsAlibi) {
  check(Case{{70, 70}, 3, 1, 8}.with(&Case::alibi, {3}));
  check(Case{{150, 3}, 2, 2, 6}.with(&Case::alibi, {12, 7}).with_window(80));
  check(Case{{1, 5}, 1, 1, 8, {150, 9}}.with(&Case::alibi, {2}));
  check(Case{{70}, 1, 1, 8}.with(&Case::alibi, {4, 1}).seeing_all().with_dropout(0.3F, 70));
  // An earlier chunk of FPDT.
  check(Case{{70}, 1, 1, 8, {20}}.with(&Case::alibi, {4, 2, 95}).seeing_all());
}

TEST_P(AttentionTest, SoftCapsTheScores) {
  check(Case{{150, 3}, 2, 1, 8}.with(&Case::cap, 2), 2);
  check(Case{{70}, 1, 1, 80}.with(&Case::cap, 50).with_window(20).with_dropout(0.3F, 70));
  check(Case{{1, 5}, 2, 1, 8, {150, 9}}.with(&Case::cap, 1).with(&Case::alibi, {2}));
  check(Case{{33}, 1, 1, 8}.with(&Case::cap, 3).with_bias(5).seeing_all());
}

TEST_P(AttentionTest, FindsTheLargestScoreOfEachSoftmax) {
  check(Case{{70, 70}, 2, 1, 8}.with(&Case::finds_largest, true));
  check(Case{{150, 3}, 1, 1, 8}.with(&Case::finds_largest, true).with_window(9));
  check(Case{{9}, 1, 1, 136, {70}}.with(&Case::finds_largest, true).seeing_all());
}

TEST_P(AttentionTest, LargeScoresDoNotOverflow) {
  check({{150}, 2, 1, 8}, 6);
  // Scores of 100,000 are beyond fp16, and beyond the -10,000 with which Megatron masks.
  check({{17, 70}, 1, 1, 8}, 200);
}

TEST_P(AttentionTest, LaterTokensDoNotChangeEarlierOnes) {
  const Case sizes = {{150}, 2, 1, 64};
  const Inputs inputs = random_inputs(sizes);
  const AttentionOperands before = forward(sizes, inputs);
  for (const int64_t kept : {1, 17, 64, 149}) {
    const AttentionOperands after = forward(sizes, edited(inputs, kept, 150 - kept));
    EXPECT_TRUE(same_rows(after.out, before.out, 0, kept));
    EXPECT_TRUE(same_rows(after.lse, before.lse, 0, kept));
    EXPECT_FALSE(same_rows(after.out, before.out, kept, 1));
  }
}

TEST_P(AttentionTest, SegmentsDoNotChangeEachOther) {
  const Case sizes = {{37, 70, 21}, 2, 1, 64};
  const Inputs inputs = random_inputs(sizes);
  const AttentionBackward before = both_passes(sizes, inputs);
  const AttentionBackward after = both_passes(sizes, edited(edited(inputs, 0, 37), 107, 21));
  EXPECT_TRUE(same_rows(after.operands.out, before.operands.out, 37, 70));
  EXPECT_TRUE(same_rows(after.q_gradient, before.q_gradient, 37, 70));
  EXPECT_TRUE(same_rows(after.k_gradient, before.k_gradient, 37, 70));
  EXPECT_TRUE(same_rows(after.v_gradient, before.v_gradient, 37, 70));
}

RUN_IN_ALL_TYPES(AttentionTest);

}  // namespace
}  // namespace megalith
