// Every tensor of the engine is a row-major matrix; a vector is a matrix of one row.
#pragma once

#include <algorithm>
#include <cstdint>

namespace megalith {

struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t size() const { return rows * columns; }
  bool operator==(const Shape&) const = default;
};

/// A rectangle inside a matrix.
struct Box {
  int64_t row = 0;
  int64_t column = 0;
  Shape shape;

  bool operator==(const Box&) const = default;
};

/// The intersection of two boxes. Its size is 0 if they are disjoint.
inline Box intersect(const Box& a, const Box& b) {
  const int64_t row = std::max(a.row, b.row);
  const int64_t column = std::max(a.column, b.column);
  const int64_t row_end = std::min(a.row + a.shape.rows, b.row + b.shape.rows);
  const int64_t column_end = std::min(a.column + a.shape.columns, b.column + b.shape.columns);
  if (row >= row_end || column >= column_end) return {};
  return {row, column, {row_end - row, column_end - column}};
}

}  // namespace megalith
