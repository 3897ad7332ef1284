// The experts that tokens have chosen, for the tests of routing and dispatch.
#pragma once

#include <algorithm>
#include <random>

#include "harness.h"
#include "kernels/route.h"

namespace megalith {

/// Different experts for each token, each dropped with probability `dropped`. No token chooses the
/// last expert if there are enough others.
inline Matrix random_choices(Shape shape, int64_t experts, double dropped = 0.2) {
  std::mt19937_64 engine(shape.size() + experts);
  const int64_t popular = std::max(experts - 1, shape.columns);
  Matrix choices(shape, 0.0);
  for (int64_t token = 0; token < shape.rows; ++token) {
    const auto first = static_cast<int64_t>(engine() % popular);
    for (int64_t j = 0; j < shape.columns; ++j) {
      const bool is_dropped = std::bernoulli_distribution(dropped)(engine);
      choices(token, j).value = static_cast<double>(is_dropped ? kDropped : (first + j) % popular);
    }
  }
  return choices;
}

inline int64_t index_at(const Matrix& indices, int64_t row, int64_t column) {
  return static_cast<int64_t>(indices(row, column).value);
}

/// [tokens, size]: 1 at the index in each token's column `j`, if it has one.
inline Matrix one_hot(const Matrix& indices, int64_t j, int64_t size) {
  return {{indices.rows(), size}, [&](int64_t token, int64_t column) {
            return Number{index_at(indices, token, j) == column ? 1.0 : 0.0};
          }};
}

}  // namespace megalith
