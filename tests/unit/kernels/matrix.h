// The arithmetic of the references: fp64 matrices whose every element also knows how far an fp32
// computation of the same formula may stray from it. A test writes the formula, and the tolerance
// follows: it is wide where terms cancel, and nothing where a value is only moved.
#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace megalith {

/// The relative error that one operation may add: four fp32 roundings, which leaves room for
/// another order of operations and for polynomial exponentials.
inline constexpr double kStepError = 0x1p-22;

struct Number {
  double value = 0;
  double error = 0;
};

class Matrix {
 public:
  Matrix(double value = 0);  ///< [1, 1]; implicit, so that formulas can have constants.
  Matrix(Shape shape, double value);
  Matrix(Shape shape, const std::function<Number(int64_t row, int64_t column)>& element);

  static Matrix row_of(const std::vector<double>& values);

  Shape shape() const { return shape_; }
  int64_t rows() const { return shape_.rows; }
  int64_t columns() const { return shape_.columns; }

  Number& operator()(int64_t row, int64_t column) { return numbers_[row * columns() + column]; }
  const Number& operator()(int64_t row, int64_t column) const {
    return numbers_[row * columns() + column];
  }

  Matrix slice(const Box& box) const;
  Matrix row_range(int64_t first, int64_t count) const;
  Matrix column_range(int64_t first, int64_t count) const;
  void paste(int64_t row, int64_t column, const Matrix& part);

 private:
  Shape shape_;
  std::vector<Number> numbers_;
};

/// Element by element. An operand of one row or one column is repeated as needed.
Matrix operator+(const Matrix& a, const Matrix& b);
Matrix operator-(const Matrix& a, const Matrix& b);
Matrix operator*(const Matrix& a, const Matrix& b);
Matrix operator/(const Matrix& a, const Matrix& b);
Matrix exp(Matrix x);
Matrix log(Matrix x);
Matrix soft_capped(const Matrix& x, double cap);
using std::sqrt;  // Or the next line would hide it from the kernels' headers.
Matrix sqrt(Matrix x);

Matrix transposed(const Matrix& x);
Matrix side_by_side(const Matrix& left, const Matrix& right);
Matrix rows_at(const Matrix& table, const std::vector<int64_t>& rows);

Matrix matmul(const Matrix& a, const Matrix& b);
Matrix row_sums(const Matrix& x);     ///< [rows, 1]
Matrix column_sums(const Matrix& x);  ///< [1, columns]
Matrix row_means(const Matrix& x);
Matrix row_maxima(const Matrix& x);
Matrix row_log_sum_exp(const Matrix& x);

double rounded(double value, DType type);

/// What a tensor of that type holds once it is given x: an exact input of the next formula.
Matrix rounded(Matrix x, DType type);

/// x, for a kernel that is free to round it to that type on the way or not.
Matrix perhaps_rounded(Matrix x, DType type);

}  // namespace megalith
