#include "kernels/dispatch.h"

#include "choices.h"

namespace megalith {
namespace {

constexpr int64_t kDispatchExperts = 5;

Matrix row_map_of(const Matrix& choices, int64_t rows_per_expert = 0) {
  Matrix row_map(choices.shape(), double{kDropped});
  int64_t next = 0;
  for (int64_t expert = 0; expert < kDispatchExperts; ++expert) {
    if (rows_per_expert > 0) next = expert * rows_per_expert;
    for (int64_t token = 0; token < choices.rows(); ++token) {
      for (int64_t j = 0; j < choices.columns(); ++j) {
        if (index_at(choices, token, j) == expert)
          row_map(token, j).value = static_cast<double>(next++);
      }
    }
  }
  return row_map;
}

/// The row of each token's choice `j`, or zeros.
Matrix rows_chosen(const Matrix& rows, const Matrix& row_map, int64_t j) {
  return {{row_map.rows(), rows.columns()}, [&](int64_t token, int64_t column) {
            const int64_t row_index = index_at(row_map, token, j);
            return row_index == kDropped ? Number{} : rows(row_index, column);
          }};
}

using AssignExpertRowsTest = KernelTest;

TEST_P(AssignExpertRowsTest, SortsByExpertAndKeepsTheOrder) {
  for (const Shape shape : {Shape{1, 1}, {17, 3}, {701, 2}, {2003, 5}}) {
    for (const int64_t rows_per_expert : {int64_t{0}, shape.rows}) {
      const Matrix choices = random_choices(shape, kDispatchExperts);
      const AssignExpertRows kernel{input(choices, kIntegers), kDispatchExperts, rows_per_expert,
                                    output(shape, kIntegers),
                                    output({kDispatchExperts + 1, 1}, kIntegers)};
      run(kernel);
      EXPECT_TRUE(holds(kernel.row_map, row_map_of(choices, rows_per_expert)));
      Matrix offsets(kernel.offsets.shape(), 0.0);
      for (int64_t expert = 0; expert < kDispatchExperts; ++expert) {
        int64_t rows = rows_per_expert;
        for (int64_t i = 0; rows_per_expert == 0 && i < shape.size(); ++i)
          rows += index_at(choices, i / shape.columns, i % shape.columns) == expert ? 1 : 0;
        offsets(expert + 1, 0).value = offsets(expert, 0).value + static_cast<double>(rows);
      }
      EXPECT_TRUE(holds(kernel.offsets, offsets));
    }
  }
}

class DispatchTest : public KernelTest {
 protected:
  /// Calls `body(features, row_map, gates or ones, whether there are gates)`.
  template <class Body>
  void for_each_case(const Body& body) {
    int64_t cases = 0;
    for_each_shape([&](Shape shape) {
      const Shape choices = {std::min<int64_t>(shape.rows, 300), 1 + cases % 3};
      const bool has_gates = ++cases % 2 == 1;
      body(shape.columns, row_map_of(random_choices(choices, kDispatchExperts)),
           has_gates ? random(choices) : Matrix(choices, 1.0), has_gates);
    });
  }
};

TEST_P(DispatchTest, UnpermutesEachTokensRows) {
  for_each_case([&](int64_t features, const Matrix& row_map, const Matrix& gates, bool has_gates) {
    const Matrix rows = random({row_map.shape().size(), features});
    const Matrix before = random({row_map.rows(), features});
    Matrix expected(before.shape(), 0.0);
    for (int64_t j = 0; j < row_map.columns(); ++j)
      expected = expected + rows_chosen(rows, row_map, j) * gates.column_range(j, 1);
    for (const Write write : kWrites) {
      const UnpermuteTokens kernel{input(rows), input(row_map, kIntegers),
                                   has_gates ? input(gates, kFloats) : Tensor(),
                                   destination(write, before, plain())};
      run(kernel);
      EXPECT_TRUE(holds(kernel.out, before, expected));
    }
  });
}

TEST_P(DispatchTest, PermutesTokensToTheirRows) {
  for_each_case([&](int64_t features, const Matrix& row_map, const Matrix& gates, bool has_gates) {
    const Matrix x = random({row_map.rows(), features});
    const Matrix combined = random({row_map.shape().size(), features});
    Matrix rows(combined.shape(), kNan);
    Matrix dots(row_map.shape(), 0.0);
    for (int64_t j = 0; j < row_map.columns(); ++j) {
      dots.paste(0, j, row_sums(x * rows_chosen(combined, row_map, j)));
      const Matrix weighed = x * gates.column_range(j, 1);
      for (int64_t token = 0; token < x.rows(); ++token) {
        const int64_t row_index = index_at(row_map, token, j);
        if (row_index != kDropped) rows.paste(row_index, 0, weighed.row_range(token, 1));
      }
    }
    PermuteTokens kernel{input(x), input(row_map, kIntegers), output(rows.shape())};
    if (has_gates) {
      kernel.gates = input(gates, kFloats);
      kernel.combined = input(combined);
      kernel.gate_gradient = output(row_map.shape(), kFloats);
    }
    run(kernel);
    EXPECT_TRUE(holds(kernel.rows, rows));
    EXPECT_TRUE(!has_gates || holds(kernel.gate_gradient, dots));
  });
}

TEST_P(DispatchTest, TakesNoRowsAtAll) {
  const UnpermuteTokens kernel{
      input(random({1, 9})).row_range(0, 0), indices({kDropped, kDropped}), {}, {output({2, 9})}};
  run(kernel);
  EXPECT_TRUE(holds(kernel.out.tensor, Matrix({2, 9}, 0.0)));
}

RUN_IN_TYPES(AssignExpertRowsTest, DType::kF32);
RUN_IN_ALL_TYPES(DispatchTest);

}  // namespace
}  // namespace megalith
