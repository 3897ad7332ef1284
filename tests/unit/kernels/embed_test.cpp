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

    const Matrix places = random({5, shape.columns});
    const std::vector<int64_t> positions = random_indices(shape.rows, places.rows());
    const Embed both{indices(ids), input(table), indices(positions), input(places), output(shape)};
    run(both);
    EXPECT_TRUE(holds(both.out, rows_at(table, ids) + rows_at(places, positions)));
  });
}

class EmbedBackwardTest : public KernelTest {
 protected:
  void check(Shape shape, int64_t vocabulary) {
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
    const EmbedBackward backward{indices(ids), input(out_gradient), in_place(before, kFloats)};
    run(backward);
    EXPECT_TRUE(holds(backward.table_gradient, expected));
  }
};

TEST_P(EmbedBackwardTest, AddsUpRepeatedIds) {
  for_each_shape([&](Shape shape) { check(shape, 11); });
}

TEST_P(EmbedBackwardTest, TakesOneIdForAllTokens) { check({127, 96}, 1); }

TEST_P(EmbedBackwardTest, LeavesOtherRowsAlone) { check({2049, 2}, 70'001); }

RUN_IN_ALL_TYPES(EmbedTest);
RUN_IN_ALL_TYPES(EmbedBackwardTest);

}  // namespace
}  // namespace megalith
