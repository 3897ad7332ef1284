// Matrices on the host, and plain code for what several ops' tests compare with.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "base/shape.h"

namespace megalith {

struct HostMatrix {
  Shape shape;
  std::vector<float> values;

  double operator()(int64_t row, int64_t column) const {
    return values.at(row * shape.columns + column);
  }
};

inline HostMatrix tabulate(Shape shape, const std::function<double(int64_t, int64_t)>& element) {
  HostMatrix matrix{shape};
  for (int64_t i = 0; i < shape.size(); ++i)
    matrix.values.push_back(static_cast<float>(element(i / shape.columns, i % shape.columns)));
  return matrix;
}

inline double sum_over(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

inline HostMatrix filled(Shape shape, float value) {
  return {shape, std::vector(shape.size(), value)};
}

inline HostMatrix box_of(const HostMatrix& x, const Box& box) {
  return tabulate(box.shape, [&](int64_t i, int64_t j) { return x(box.row + i, box.column + j); });
}

inline HostMatrix operator+(const HostMatrix& a, const HostMatrix& b) {
  return tabulate(a.shape, [&](int64_t i, int64_t j) { return a(i, j) + b(i, j); });
}

/// Element by element.
inline HostMatrix operator*(const HostMatrix& a, const HostMatrix& b) {
  return tabulate(a.shape, [&](int64_t i, int64_t j) { return a(i, j) * b(i, j); });
}

/// The tolerance is relative to the largest expected element, or to 1 if that is less.
inline testing::AssertionResult is_close(const HostMatrix& actual, const HostMatrix& expected,
                                         double tolerance = 1e-5) {
  if (actual.shape != expected.shape) return testing::AssertionFailure() << "the shape differs";
  float largest = 1;
  for (const float value : expected.values) largest = std::max(largest, std::abs(value));
  for (int64_t i = 0; i < actual.shape.size(); ++i) {
    if (std::abs(actual.values[i] - expected.values[i]) <= tolerance * largest) continue;
    return testing::AssertionFailure()
           << "element (" << i / actual.shape.columns << ", " << i % actual.shape.columns << ") is "
           << actual.values[i] << ", not " << expected.values[i];
  }
  return testing::AssertionSuccess();
}

inline HostMatrix plain_linear(const HostMatrix& x, const HostMatrix& weight,
                               const HostMatrix& bias) {
  return tabulate({x.shape.rows, weight.shape.rows}, [&](int64_t i, int64_t j) {
    return bias(0, j) +
           sum_over(x.shape.columns, [&](int64_t k) { return x(i, k) * weight(j, k); });
  });
}

inline HostMatrix plain_swiglu(const HostMatrix& x) {
  const int64_t width = x.shape.columns / 2;
  return tabulate({x.shape.rows, width}, [&](int64_t i, int64_t j) {
    return x(i, j) / (1 + std::exp(-x(i, j))) * x(i, width + j);
  });
}

inline HostMatrix plain_softmax(const HostMatrix& x) {
  return tabulate(x.shape, [&](int64_t i, int64_t j) {
    return 1 / sum_over(x.shape.columns, [&](int64_t k) { return std::exp(x(i, k) - x(i, j)); });
  });
}

/// The place of an element in its row, from 0 for the largest.
inline int64_t rank_in_row(const HostMatrix& x, int64_t row, int64_t column) {
  return std::lround(
      sum_over(x.shape.columns, [&](int64_t j) { return x(row, j) > x(row, column); }));
}

}  // namespace megalith
