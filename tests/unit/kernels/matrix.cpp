#include "matrix.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace megalith {
namespace {

using std::abs;

/// The result of one operation, with the error that its operands hand on.
Number step(double value, double inherited) { return {value, inherited + kStepError * abs(value)}; }

/// Completes a sum of `count` terms. The roundings of its partial sums add up like a random walk.
Number finish_sum(Number sum, int64_t count) {
  return {sum.value, sum.error + kStepError * std::sqrt(count) * abs(sum.value)};
}

template <class Function>
Matrix map(Matrix x, Function function) {
  for (int64_t i = 0; i < x.rows(); ++i) {
    for (int64_t j = 0; j < x.columns(); ++j) x(i, j) = function(x(i, j));
  }
  return x;
}

template <class Function>
Matrix combine(const Matrix& a, const Matrix& b, Function function) {
  Matrix out({std::max(a.rows(), b.rows()), std::max(a.columns(), b.columns())}, 0.0);
  for (const Shape shape : {a.shape(), b.shape()}) {
    expect((shape.rows == 1 || shape.rows == out.rows()) &&
               (shape.columns == 1 || shape.columns == out.columns()),
           "the operands of a reference agree");
  }
  const auto at = [](const Matrix& x, int64_t i, int64_t j) {
    return x(x.rows() == 1 ? 0 : i, x.columns() == 1 ? 0 : j);
  };
  for (int64_t i = 0; i < out.rows(); ++i) {
    for (int64_t j = 0; j < out.columns(); ++j) out(i, j) = function(at(a, i, j), at(b, i, j));
  }
  return out;
}

}  // namespace

Matrix::Matrix(double value) : Matrix({1, 1}, value) {}

Matrix::Matrix(Shape shape, double value) : shape_(shape), numbers_(shape.size(), {value}) {}

Matrix::Matrix(Shape shape, const std::function<Number(int64_t, int64_t)>& element)
    : shape_(shape) {
  numbers_.reserve(shape.size());
  for (int64_t i = 0; i < rows(); ++i) {
    for (int64_t j = 0; j < columns(); ++j) numbers_.push_back(element(i, j));
  }
}

Matrix Matrix::row_of(const std::vector<double>& values) {
  return {{1, std::ssize(values)}, [&](int64_t, int64_t j) { return Number{values[j]}; }};
}

Matrix Matrix::slice(const Box& box) const {
  expect(intersect(box, {0, 0, shape_}) == box, "a slice lies inside its matrix");
  return {box.shape, [&](int64_t i, int64_t j) { return (*this)(box.row + i, box.column + j); }};
}

Matrix Matrix::row_range(int64_t first, int64_t count) const {
  return slice({first, 0, {count, columns()}});
}

Matrix Matrix::column_range(int64_t first, int64_t count) const {
  return slice({0, first, {rows(), count}});
}

void Matrix::paste(int64_t row, int64_t column, const Matrix& part) {
  for (int64_t i = 0; i < part.rows(); ++i) {
    std::copy_n(&part(i, 0), part.columns(), &(*this)(row + i, column));
  }
}

Matrix operator+(const Matrix& a, const Matrix& b) {
  return combine(a, b,
                 [](Number x, Number y) { return step(x.value + y.value, x.error + y.error); });
}

Matrix operator-(const Matrix& a, const Matrix& b) {
  return combine(a, b,
                 [](Number x, Number y) { return step(x.value - y.value, x.error + y.error); });
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  return combine(a, b, [](Number x, Number y) {
    return step(x.value * y.value, x.error * abs(y.value) + abs(x.value) * y.error);
  });
}

Matrix operator/(const Matrix& a, const Matrix& b) {
  return combine(a, b, [](Number x, Number y) {
    const double quotient = x.value / y.value;
    return step(quotient, (x.error + abs(quotient) * y.error) / abs(y.value));
  });
}

Matrix exp(Matrix x) {
  return map(std::move(x), [](Number n) {
    const double power = std::exp(n.value);
    return step(power, power * n.error);
  });
}

Matrix soft_capped(const Matrix& x, double cap) {
  const auto tanh = [](Number n) {
    const double value = std::tanh(n.value);
    return step(value, (1 - value * value) * n.error);
  };
  return map(x / cap, tanh) * cap;
}

Matrix log(Matrix x) {
  return map(std::move(x), [](Number n) { return step(std::log(n.value), n.error / n.value); });
}

Matrix sqrt(Matrix x) {
  return map(std::move(x), [](Number n) {
    const double root = std::sqrt(n.value);
    return step(root, std::sqrt(n.value + n.error) - root);
  });
}

Matrix transposed(const Matrix& x) {
  return {{x.columns(), x.rows()}, [&](int64_t i, int64_t j) { return x(j, i); }};
}

Matrix side_by_side(const Matrix& left, const Matrix& right) {
  Matrix both({left.rows(), left.columns() + right.columns()}, 0.0);
  both.paste(0, 0, left);
  both.paste(0, left.columns(), right);
  return both;
}

Matrix rows_at(const Matrix& table, const std::vector<int64_t>& rows) {
  return {{std::ssize(rows), table.columns()},
          [&](int64_t i, int64_t j) { return table(rows[i], j); }};
}

Matrix matmul(const Matrix& a, const Matrix& b) {
  expect(a.columns() == b.rows(), "the factors of a reference agree");
  Matrix out({a.rows(), b.columns()}, 0.0);
  const int64_t width = b.columns();
  for (int64_t i = 0; i < a.rows(); ++i) {
    Number* sums = &out(i, 0);
    for (int64_t k = 0; k < a.columns(); ++k) {
      const Number x = step(a(i, k).value, a(i, k).error);
      const Number* y = &b(k, 0);
      for (int64_t j = 0; j < width; ++j) {
        sums[j].value += x.value * y[j].value;
        sums[j].error += x.error * abs(y[j].value) + abs(x.value) * y[j].error;
      }
    }
  }
  return map(std::move(out), [&](Number sum) { return finish_sum(sum, a.columns()); });
}

Matrix row_sums(const Matrix& x) { return matmul(x, Matrix({x.columns(), 1}, 1.0)); }

Matrix column_sums(const Matrix& x) { return matmul(Matrix({1, x.rows()}, 1.0), x); }

Matrix row_means(const Matrix& x) { return row_sums(x) / static_cast<double>(x.columns()); }

Matrix row_maxima(const Matrix& x) {
  return {{x.rows(), 1}, [&](int64_t i, int64_t) {
            Number largest = x(i, 0);
            for (int64_t j = 1; j < x.columns(); ++j)
              largest = {std::max(largest.value, x(i, j).value),
                         std::max(largest.error, x(i, j).error)};
            return largest;
          }};
}

Matrix row_log_sum_exp(const Matrix& x) {
  // Any shift gives the same result, so this one has no error.
  const Matrix largest({x.rows(), 1}, [&](int64_t i, int64_t) {
    const Number* row = &x(i, 0);
    return Number{std::ranges::max_element(row, row + x.columns(), {}, &Number::value)->value};
  });
  return log(row_sums(exp(x - largest))) + largest;
}

double rounded(double value, DType type) {
  if (type == DType::kF64) return value;
  if (type == DType::kI64) return std::round(value);
  const auto single = static_cast<float>(value);
  if (type == DType::kBF16) return from_bf16(to_bf16(single));
  return type == DType::kF16 ? from_f16(to_f16(single)) : single;
}

Matrix rounded(Matrix x, DType type) {
  return map(std::move(x), [&](Number n) { return Number{rounded(n.value, type)}; });
}

Matrix perhaps_rounded(Matrix x, DType type) {
  const double relative = type == DType::kBF16 ? 0x1p-8 : type == DType::kF16 ? 0x1p-11 : 0x1p-24;
  const double least = type == DType::kF16 ? 0x1p-25 : 0;  // Half a subnormal step.
  return map(std::move(x), [&](Number n) {
    return Number{n.value, n.error + std::max(relative * abs(n.value), least)};
  });
}

}  // namespace megalith
