#include "kernels/embed.h"

#include "harness.h"

namespace megalith {
namespace {

using EmbedTest = KernelTest;

TEST_P(EmbedTest, LooksUpRows) {
  for_each_shape([&](Shape shape) {
    const Matrix table = random({11, shape.columns});
    const std::vector<int64_t> ids = random_indices(shape.rows, table.rows());
    const Embed alone{.ids = indices(ids), .table = input(table), .out = output(shape)};
    run(alone);
    EXPECT_TRUE(holds(alone.out, rows_at(table, ids)));

    const Matrix position_table = random({5, shape.columns});
    const std::vector<int64_t> positions = random_indices(shape.rows, position_table.rows());
    const Embed both{indices(ids), input(table), indices(positions), input(position_table),
                     output(shape)};
    run(both);
    EXPECT_TRUE(holds(both.out, rows_at(table, ids) + rows_at(position_table, positions)));
  });
}

TEST_P(EmbedTest, GivesZerosForOtherRanksRows) {
  const Matrix table = random({11, 37});
  const Matrix position_table = random({5, 37});
  const std::vector<int64_t> ids = {0, 3, 4, 6, 7, 10};
  const std::vector<int64_t> positions = random_indices(6, position_table.rows());
  for (const int64_t count : {3, 0}) {
    Matrix own(table.shape(), 0.0);
    if (count > 0) own.paste(4, 0, table.row_range(4, count));
    const Embed part{indices(ids),       input(table).row_range(4, count),
                     indices(positions), input(position_table),
                     output({6, 37}),    4};
    run(part);
    EXPECT_TRUE(holds(part.out, rows_at(own, ids) + rows_at(position_table, positions)));
  }
}

class EmbedBackwardTest : public KernelTest {
 protected:
  void check(Shape shape, int64_t vocabulary) { check(shape, vocabulary, 0, vocabulary); }

  /// On a rank that has `count` rows of the table.
  void check(Shape shape, int64_t vocabulary, int64_t first_id, int64_t count) {
    const std::vector<int64_t> ids = random_indices(shape.rows, vocabulary);
    const Matrix out_gradient = random(shape);
    const Matrix before = random({vocabulary, shape.columns});
    Matrix expected = before;
    for (int64_t token = 0; token < shape.rows; ++token) {
      expected.paste(ids[token], 0,
                     expected.row_range(ids[token], 1) + out_gradient.row_range(token, 1));
    }
    // The tokens may also be summed first, and added to the table last.
    for (const int64_t id : ids) {
      for (int64_t j = 0; j < shape.columns; ++j) expected(id, j).error += kStepError;
    }
    const Tensor table = in_place(before, kFloats);
    run(EmbedBackward{indices(ids), input(out_gradient), table.row_range(first_id, count),
                      first_id});
    Matrix after = before;
    if (count > 0) after.paste(first_id, 0, expected.row_range(first_id, count));
    EXPECT_TRUE(holds(table, after));
  }
};

TEST_P(EmbedBackwardTest, AddsUpRepeatedIds) {
  for_each_shape([&](Shape shape) { check(shape, 11); });
}

TEST_P(EmbedBackwardTest, TakesOneIdForAllTokens) { check({127, 96}, 1); }

// Sorted, the tokens of a row then span many of a GPU's chunks, at each level of its sum.
TEST_P(EmbedBackwardTest, TakesIdsThatFillManyChunks) {
  constexpr int64_t kChunk = EmbedBackward::kGpuChunk;
  for (const int64_t tokens : {kChunk, kChunk + 1, kChunk * kChunk, 4 * kChunk * kChunk + 3}) {
    check({tokens, 9}, 3);
    check({tokens, 9}, 5, 1, 2);
  }
}

TEST_P(EmbedBackwardTest, LeavesOtherRowsAlone) { check({2049, 2}, 70'001); }

TEST_P(EmbedBackwardTest, AddsNothingForOtherRanksRows) {
  for (const auto& [first_id, count] : {std::pair{0, 4}, {4, 3}, {7, 4}, {5, 0}}) {
    check({127, 37}, 11, first_id, count);
  }
}

RUN_IN_ALL_TYPES(EmbedTest);
RUN_IN_ALL_TYPES(EmbedBackwardTest);

}  // namespace
}  // namespace megalith
