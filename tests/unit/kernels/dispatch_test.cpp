#include "kernels/dispatch.h"

#include "choices.h"

namespace megalith {
namespace {

constexpr int64_t kReceivers = 5;

Matrix places_of(const Matrix& choices, int64_t rows_each = 0) {
  Matrix places(choices.shape(), double{kDropped});
  int64_t next = 0;
  for (int64_t expert = 0; expert < kReceivers; ++expert) {
    if (rows_each > 0) next = expert * rows_each;
    for (int64_t token = 0; token < choices.rows(); ++token) {
      for (int64_t j = 0; j < choices.columns(); ++j) {
        if (index_at(choices, token, j) == expert)
          places(token, j).value = static_cast<double>(next++);
      }
    }
  }
  return places;
}

/// The row of each token's choice `j`, or zeros.
Matrix rows_chosen(const Matrix& rows, const Matrix& places, int64_t j) {
  return {{places.rows(), rows.columns()}, [&](int64_t token, int64_t column) {
            const int64_t place = index_at(places, token, j);
            return place == kDropped ? Number{} : rows(place, column);
          }};
}

using PlaceTest = KernelTest;

TEST_P(PlaceTest, SortsByExpertAndKeepsTheOrder) {
  for (const Shape shape : {Shape{1, 1}, {17, 3}, {701, 2}, {2003, 5}}) {
    for (const int64_t rows_each : {int64_t{0}, shape.rows}) {
      const Matrix choices = random_choices(shape, kReceivers);
      const PlaceChoices kernel{input(choices, kIntegers), kReceivers, rows_each,
                                output(shape, kIntegers), output({kReceivers + 1, 1}, kIntegers)};
      run(kernel);
      EXPECT_TRUE(holds(kernel.places, places_of(choices, rows_each)));
      Matrix offsets(kernel.offsets.shape(), 0.0);
      for (int64_t expert = 0; expert < kReceivers; ++expert) {
        int64_t rows = rows_each;
        for (int64_t i = 0; rows_each == 0 && i < shape.size(); ++i)
          rows += index_at(choices, i / shape.columns, i % shape.columns) == expert ? 1 : 0;
        offsets(expert + 1, 0).value = offsets(expert, 0).value + static_cast<double>(rows);
      }
      EXPECT_TRUE(holds(kernel.offsets, offsets));
    }
  }
}

class DispatchTest : public KernelTest {
 protected:
  /// Calls `body(features, places, gates or ones, whether there are gates)`.
  template <class Body>
  void for_each_case(const Body& body) {
    int64_t cases = 0;
    for_each_shape([&](Shape shape) {
      const Shape choices = {std::min<int64_t>(shape.rows, 300), 1 + cases % 3};
      const bool has_gates = ++cases % 2 == 1;
      body(shape.columns, places_of(random_choices(choices, kReceivers)),
           has_gates ? random(choices) : Matrix(choices, 1.0), has_gates);
    });
  }
};

TEST_P(DispatchTest, CombinesEachTokensRows) {
  for_each_case([&](int64_t features, const Matrix& places, const Matrix& gates, bool has_gates) {
    const Matrix rows = random({places.shape().size(), features});
    const Matrix before = random({places.rows(), features});
    Matrix expected(before.shape(), 0.0);
    for (int64_t j = 0; j < places.columns(); ++j)
      expected = expected + rows_chosen(rows, places, j) * gates.column_range(j, 1);
    for (const Write write : kWrites) {
      const CombineRows kernel{input(rows), input(places, kIntegers),
                               has_gates ? input(gates, kFloats) : Tensor(),
                               destination(write, before, plain())};
      run(kernel);
      EXPECT_TRUE(holds(kernel.out, before, expected));
    }
  });
}

TEST_P(DispatchTest, SpreadsTokensOverTheirRows) {
  for_each_case([&](int64_t features, const Matrix& places, const Matrix& gates, bool has_gates) {
    const Matrix x = random({places.rows(), features});
    const Matrix combined = random({places.shape().size(), features});
    Matrix rows(combined.shape(), kNan);
    Matrix dots(places.shape(), 0.0);
    for (int64_t j = 0; j < places.columns(); ++j) {
      dots.paste(0, j, row_sums(x * rows_chosen(combined, places, j)));
      const Matrix weighed = x * gates.column_range(j, 1);
      for (int64_t token = 0; token < x.rows(); ++token) {
        const int64_t place = index_at(places, token, j);
        if (place != kDropped) rows.paste(place, 0, weighed.row_range(token, 1));
      }
    }
    SpreadRows kernel{input(x), input(places, kIntegers), output(rows.shape())};
    if (has_gates) {
      kernel.gates = input(gates, kFloats);
      kernel.combined = input(combined);
      kernel.gate_gradient = output(places.shape(), kFloats);
    }
    run(kernel);
    EXPECT_TRUE(holds(kernel.rows, rows));
    EXPECT_TRUE(!has_gates || holds(kernel.gate_gradient, dots));
  });
}

TEST_P(DispatchTest, TakesNoRowsAtAll) {
  const CombineRows kernel{
      input(random({1, 9})).row_range(0, 0), indices({kDropped, kDropped}), {}, {output({2, 9})}};
  run(kernel);
  EXPECT_TRUE(holds(kernel.out.tensor, Matrix({2, 9}, 0.0)));
}

RUN_IN_TYPES(PlaceTest, DType::kF32);
RUN_IN_ALL_TYPES(DispatchTest);

}  // namespace
}  // namespace megalith
